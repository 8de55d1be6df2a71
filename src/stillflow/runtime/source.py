"""Writing a straight-line Python function. The source holds only our own names; all else reaches it as values."""

from collections.abc import Callable, Sequence
from typing import Any


class Source:
    def __init__(self, **constants: Any) -> None:
        self.constants = constants
        self.lines: list[str] = []

    def bind(self, value: Any) -> str:
        """A name for the value."""
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def let(self, expression: str) -> str:
        """A name for what the expression gives at this point."""
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def catch_value_errors(self, translate: Callable[[ValueError, int], Exception]) -> None:
        """The lines so far raise what this makes of such an error and its line's index. That is free until it does."""
        error = f"{self.bind(translate)}(error, error.__traceback__.tb_lineno - 3)"
        body = [f"    {line}" for line in self.lines]
        self.lines = ["try:", *body, f"except ValueError as error: raise {error} from None"]

    def function(self, parameters: Sequence[str]) -> Callable[..., Any]:
        text = f"def run({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in self.lines)
        exec(compile(text, "<stillflow program>", "exec"), self.constants)
        # Popped, so that no cycle through the function's globals keeps state alive.
        function: Callable[..., Any] = self.constants.pop("run")
        return function
