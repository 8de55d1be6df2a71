"""`tf.app.run`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from absl import flags

from stillflow.api.namespace import export
from stillflow.api.wrappers.flags import FLAGS

_HELP = {"-h", "--help", "--helpshort", "--helpfull"}


@export("app.run")
def run(main: Callable[[list[str]], Any] | None = None, argv: Sequence[str] | None = None) -> NoReturn:
    """Parses the flags, calls `main` with the arguments that are left, and exits with its result."""
    script, argv = sys.modules["__main__"], argv or sys.argv
    if any(word in _HELP and word.lstrip("-") not in flags.FLAGS for word in argv[1:]):
        print(script.__doc__ or f"usage: {argv[0]} [flags]", flags.FLAGS.get_help(), sep="\n")
        sys.exit(1)
    try:
        others = FLAGS(argv, known_only=True)
    except flags.Error as error:
        sys.exit(f"{argv[0]}: {error}\nPass --help to list the flags.")
    sys.exit((main or script.main)(others))
