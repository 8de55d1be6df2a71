"""Records which releases have each public name, and the signatures of 2.0.

`python survey.py PYTHON...` takes one interpreter for each release from 0.12 to 2.0, and runs itself under each.
"""

import collections
import inspect
import json
import subprocess
import sys
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
NAMES = HERE.parents[1] / "src" / "stillflow" / "api" / "history.txt"
SIGNATURES = HERE / "records" / "signatures.json"
# These are not public, or repeat the tree.
CLOSED = "app.flags compat.v1 compat.v2 compiler core examples flags python pywrap_tensorflow raw_ops tools"


def members(package, prefix=""):
    for name in sorted(dir(package)):
        if name.startswith("_") or name in ("absolute_import", "division", "print_function"):
            continue
        value, path = getattr(package, name), prefix + name
        if inspect.ismodule(value) and not value.__name__.startswith(("tensorflow", "tensorboard", "contrib")):
            if path not in ("flags", "app.flags", "contrib"):
                continue
        elif (
            inspect.ismodule(value) and path not in CLOSED.split() and path.count(".") < (2 if "contrib" in path else 4)
        ):
            yield from members(value, path + ".")
        yield path, value


def signature(value):
    """The parameters, with the defaults that are plain values or dtypes."""
    from tensorflow.python.util import tf_decorator

    def described(parameter):
        name = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + parameter.name
        default = parameter.default
        if default is parameter.empty:
            return name
        plain = default is None or isinstance(default, (bool, int, float, str)) or type(default).__name__ == "DType"
        return name + "=" + (repr(default) if plain else "?")

    function = tf_decorator.unwrap(value)[1]
    if inspect.isclass(function):
        function = tf_decorator.unwrap(function.__init__)[1]
    if inspect.isfunction(function):
        return " ".join(described(p) for p in inspect.signature(function).parameters.values() if p.name != "self")
    return None


def look():
    import tensorflow as tf

    release = [int(part) for part in tf.__version__.split(".")[:2]]
    getattr(getattr(tf, "contrib", None), "layers", None)  # contrib loads on first use.
    found = {path: signature(value) if release == [2, 0] else None for path, value in members(tf)}
    print("\n" + json.dumps([release, found]))


def write(surveys):
    spans = collections.defaultdict(list)
    for release, found in surveys:
        for path in found:
            spans[path].append("{}.{}".format(*release))
    packages = {path.rpartition(".")[0] for _, found in surveys[-2:] for path in found}
    rows = collections.defaultdict(list)
    for path, span in sorted(spans.items()):
        package, _, name = path.rpartition(".")
        # Early releases leak their inner modules.
        if package in packages or (package.startswith("contrib.") and package.count(".") == 1):
            rows[("tf." + package).rstrip("."), span[0], span[-1]].append(name)
    lines = ["# A package, the first and last release, and the names that those have. Made by tests/oracle/survey.py."]
    for head, names in sorted(rows.items()):
        lines += [" ".join((*head, part)) for part in textwrap.wrap(" ".join(names), 160, break_long_words=False)]
    NAMES.write_text("\n".join(lines) + "\n")
    signatures = {path: text for path, text in surveys[-1][1].items() if text is not None}
    SIGNATURES.write_text(json.dumps(signatures, indent=0, sort_keys=True) + "\n")


if sys.argv[1:]:
    outputs = [subprocess.check_output([python, "-W", "ignore", __file__]) for python in sys.argv[1:]]
    write(sorted(json.loads(output.splitlines()[-1]) for output in outputs))
else:
    look()
