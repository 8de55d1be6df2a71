"""The one form of a name that programs can import or mention, and that raises when it is called."""

from typing import Any, NoReturn

from stillflow.api.namespace import named
from stillflow.core.errors import UnsupportedError


def unsupported(advice: str, *paths: str) -> None:
    """Declares such a name, which `stillflow check` reports and the coverage page leaves out."""

    def refused(*_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(f"stillflow does not support tf.{paths[0]}; {advice}")

    vars(named(refused, f"Not supported; {advice}.", *paths))["unsupported"] = advice


def advice_for(value: Any) -> str | None:
    """What to do in place of calling a declared value, if it is unsupported."""
    advice = getattr(value, "__dict__", {}).get("unsupported")
    return advice if isinstance(advice, str) else None
