"""Arguments and output."""

import argparse
import gc
import importlib
import os
import sys
from typing import Any

from stillflow.cli import exporting
from stillflow.core import releases
from stillflow.core.errors import OpError, UnsupportedError
from stillflow.core.text import inert
from stillflow.launch import choice, loading, script
from stillflow.launch.advice import give_up, say
from stillflow.launch.notebooks.cells import BrokenNotebook


class _Version(argparse.Action):
    """Looks the version up only when asked, which spares every run the time."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata

        print(f"stillflow {importlib.metadata.version('stillflow')}")
        parser.exit()


def _release(text: str) -> str:
    try:
        releases.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _choose(survey: choice.Survey) -> str | None:
    try:
        chosen = survey.release()
    except choice.Undecided as reason:
        give_up(f"{reason}. Name the release, as in --tf 1.15 or --tf 2.0")
    if chosen is None:
        return None
    release = "{}.{}".format(*chosen.release)
    say(f"running as TensorFlow {release}, {chosen.reason}")
    return release


def _load_the_runtime() -> None:
    """What every program needs lasts until the exit, so the collector is spared looking through it again and again."""
    gc.disable()
    for module in "stillflow.api.session", "stillflow.api.train.optimizer":
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _watch(path: str, program: str) -> None:
    from stillflow.doctor import report

    try:
        report.at_exit(path, program)
    except report.Unwritable as error:
        give_up(str(error))


def _run(target: str, arguments: list[str], options: argparse.Namespace) -> None:
    _load_the_runtime()
    try:
        survey = choice.survey(target, options.as_module)
    except (BrokenNotebook, OSError) as error:
        give_up(str(error))
    release = options.tf or _choose(survey)
    if reason := not options.python and survey.python2():
        say(f"running as Python 2, since {reason}")
    period = loading.Period(options.python or (2 if reason else 3), tuple(survey.program.roots))
    del survey
    if options.devices is not None:
        from stillflow.cli import sharing

        sharing.begin(options.devices)
    if options.report is not None:
        _watch(options.report, target)
    if options.precision == "bfloat16":
        from stillflow.cli import precision

        precision.begin()
    script.run(target, arguments, as_module=options.as_module, release=release, period=period)


def _inspect(path: str, as_json: bool) -> None:
    import json

    from stillflow.cli import inspection, tables

    try:
        description = inspection.describe(path)
    except OpError as error:
        sys.exit(f"stillflow: {inert(' '.join(error.message.split()))}")
    _write(json.dumps(description, indent=2) if as_json else "\n".join(tables.lines(description)))


def _export(options: argparse.Namespace) -> None:
    try:
        lines = list(exporting.export(options))
    except (OpError, OSError, TypeError, UnsupportedError, ValueError) as error:
        sys.exit("stillflow: " + "\n".join(map(inert, str(getattr(error, "message", error)).split("\n"))))
    _write("\n".join(map(inert, lines)))


def _check(options: argparse.Namespace) -> None:
    import json

    from stillflow.cli import findings
    from stillflow.launch import checking

    if not os.path.exists(options.path):
        give_up(f"can't open {os.path.abspath(options.path)!r}: no such file or folder")
    report = checking.check(options.path, options.tf, options.python)
    if not report.programs and not report.findings:
        give_up(f"{os.path.abspath(options.path)!r} holds no Python files or notebooks")
    _write(json.dumps(findings.as_json(report), indent=2) if options.json else "\n".join(findings.lines(report)))
    sys.exit(0 if findings.is_clean(report) else 1)


def _write(text: str) -> None:
    try:
        sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(1)  # The reader, such as `head`, has seen enough, and an orderly exit would flush again.


def main() -> None:
    parser = argparse.ArgumentParser(prog="stillflow", description="Runs old TensorFlow programs without TensorFlow.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show stillflow's version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        usage="%(prog)s [OPTION ...] (SCRIPT | NOTEBOOK | -m MODULE) [ARGUMENT ...]",
        help="run a program unchanged",
        description="Runs a program as `python` would, with stillflow as its `tensorflow`.",
        allow_abbrev=False,
    )
    check = commands.add_parser(
        "check",
        help="say whether code will work, without running it",
        description="Lists the release, the Python and the unsupported names of programs. Any gives status 1.",
    )
    check.add_argument("path", metavar="PATH", help="a file, a notebook or a folder")
    check.add_argument("--json", action="store_true", help="print JSON in place of text")
    for command in run, check:
        default = "(default: read from the program)"
        command.add_argument("--tf", metavar="X.Y", type=_release, help=f"the release to imitate, 0.5 to 2.0 {default}")
        command.add_argument("--python", type=int, choices=(2, 3), help=f"the Python that it was written for {default}")
    run.add_argument("--devices", metavar="N", type=int, help="share each batch between N GPUs, or else N CPU devices")
    run.add_argument("--report", metavar="FILE", help="explain the training, in a page (.html) or as .json")
    run.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        help="of the factors in large matrix products and convolutions, where the hardware has it (default: float32)",
    )
    run.add_argument("-m", dest="as_module", action="store_true", help="run a module in place of a script")
    run.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT ...", help="the program and its arguments")
    inspect = commands.add_parser(
        "inspect",
        help="describe a checkpoint, graph or SavedModel",
        description="Lists the variables, inputs, outputs and unsupported ops of a saved model, and runs none of it.",
    )
    inspect.add_argument("path", metavar="PATH", help="a file, a folder, or a checkpoint's prefix")
    inspect.add_argument("--json", action="store_true", help="print JSON in place of tables")
    exporting.add_options(
        commands.add_parser(
            "export",
            help="convert a stored model to ONNX",
            description="Converts a stored model to ONNX, for inference. --input, --output and --fix can be repeated.",
        )
    )
    options = parser.parse_args()
    if options.command == "export":
        return _export(options)
    if options.command == "check":
        return _check(options)
    if options.command == "inspect":
        return _inspect(options.path, options.json)
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        run.error("name a script, or a module with -m")
    target, *arguments = sys.argv[-len(program) :]
    if not options.as_module and not os.path.exists(target):
        give_up(f"can't open file {os.path.abspath(target)!r}: no such file")
    return _run(target, arguments, options)
