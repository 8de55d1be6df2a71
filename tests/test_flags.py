from pathlib import Path

import pytest

from tests.helpers import stillflow

FILES = Path(__file__).parent / "files" / "flags"
ARGUMENTS = "--steps 5 word --train --noshuffle --plot False"


@pytest.mark.parametrize(("release", "others"), [("1.4", "--unknown=1 --log_f=here"), ("1.15", "--sizes=3,4")])
def test_a_program_reads_its_flags_as_on_tensorflow(release, others):
    done = stillflow("run", "--tf", release, FILES / "program.py", *f"{ARGUMENTS} {others}".split())
    assert (done.stdout, done.returncode) == ((FILES / f"{release}.txt").read_text(), 3), done.stderr


def test_the_first_forms_need_no_release(tmp_path):
    (tmp_path / "main.py").write_text(
        "from tensorflow.python.platform import flags\n"
        "flags.DEFINE_integer('limit', float('inf'), '')\n"
        "flags.DEFINE_bool('log_dir', True, '')\n"
        "print(flags.FLAGS.limit)\n"
        "flags.FLAGS._parse_flags()\n"
        "flags.FLAGS.extra = 1\n"
        "print(flags.FLAGS.__flags)"
    )
    done = stillflow("run", "--tf", "1.15", tmp_path / "main.py", "--unknown", "--log_dir", "false")
    assert done.stdout == "inf\n{'limit': inf, 'log_dir': False, 'extra': 1}\n", done.stderr


@pytest.mark.parametrize(("argument", "message"), [("--help", "How many"), ("--steps=x", "steps=x"), ("x", "--steps")])
def test_help_and_bad_flags_stop_the_program(tmp_path, argument, message):
    (tmp_path / "main.py").write_text(
        "import tensorflow as tf\n"
        "tf.flags.DEFINE_integer('steps', None, 'How many')\n"
        "tf.flags.mark_flag_as_required('steps')\n"
        "tf.app.run(print)"
    )
    done = stillflow("run", tmp_path / "main.py", argument)
    assert done.returncode == 1
    assert message in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
