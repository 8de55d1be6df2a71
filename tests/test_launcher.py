import inspect
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import stillflow as tf
from stillflow.api import namespace
from stillflow.core import releases
from tests.helpers import run_program, stillflow

REPORT = """
import sys, helper, __main__
print(sys.argv[1:], sys.path[0], __name__, __file__, __package__, __main__.__dict__ is globals(), sorted(globals()))
print(sys.argv[0], "é")
sys.exit(3)
"""


@pytest.mark.parametrize("target", [["a folder/main.py"], ["-m", "package.main"], ["package"]])
def test_a_program_starts_as_under_python(tmp_path, target):
    for folder in "a folder", "package", ".":
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "helper.py").touch()
    for name in "a folder/main.py", "package/main.py", "package/__main__.py":
        (tmp_path / name).write_bytes(("# coding: latin-1" + REPORT).replace("\n", "\r\n").encode("latin-1"))
    arguments = [*target, "--tf", "-h", "--", "two words"]
    ours = stillflow("run", *arguments, cwd=tmp_path)
    theirs = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (3, theirs.stdout, "")


def test_every_import_form(tmp_path):
    program = """
        import importlib.util
        import tensorflow as tf, tensorflow.compat.v1 as v1, tensorflow.nn
        from tensorflow import nn, Session
        from tensorflow.train import *
        from tensorflow.compat.v1.train import AdamOptimizer as Adam
        from tensorflow.examples.tutorials.mnist import input_data
        from tensorflow.examples.tutorials.mnist.input_data import read_data_sets
        from stillflow.examples.tutorials.mnist import input_data as direct
        import stillflow.nn
        v1.disable_v2_behavior()
        assert nn is tensorflow.nn is stillflow.nn and v1.nn.relu is nn.relu
        assert Adam is AdamOptimizer and Session is stillflow.Session
        assert direct.read_data_sets is input_data.read_data_sets is read_data_sets
        assert importlib.util.find_spec("tensorflow") and not hasattr(tf, "nonsense")
        print(tf.__version__, tf.VERSION, tf.version.VERSION, stillflow.__version__)
    """
    assert run_program(tmp_path, program, "--tf", "1.7").split() == ["1.7.1"] * 4


@pytest.mark.parametrize(("installed", "version"), [("3.1.0", "2.2.4"), ("2.1.6", "theirs")])
def test_keras_is_ours_unless_one_of_the_time_is_installed(tmp_path, installed, version):
    for name, text in {
        "keras/__init__.py": "__version__ = 'theirs'",
        f"keras-{installed}.dist-info/METADATA": f"Name: keras\nVersion: {installed}",
    }.items():
        (file := tmp_path / "site-packages" / name).parent.mkdir(parents=True)
        file.write_text(text)
    program = """
        import sys
        sys.path.append("site-packages")
        import keras, tensorflow as tf
        if keras.__version__ != "theirs":
            from keras.layers.core import Dense
            import keras.layers as layers
            assert Dense is layers.Dense is keras.layers.Dense is tf.keras.layers.Dense
        print(keras.__version__)
    """
    assert run_program(tmp_path, program) == f"{version}\n"


def test_install_works_in_a_plain_interpreter():
    program = (
        "import stillflow; stillflow.install('0.12'); import tensorflow as tf; print(tf.Session().run(tf.div(-7, 2)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "-3\n"


def test_a_spawned_worker_gets_the_same_release(tmp_path):
    program = """
        import multiprocessing, tensorflow as tf
        def work(n):
            return int(tf.Session().run(tf.div(n, 2)))
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(work, [-7]))
    """
    assert run_program(tmp_path, program, "--tf", "0.12") == "[-3]\n"


def test_a_short_program_imports_nothing_heavy_and_prints_as_numpy_did(tmp_path):
    program = """
        import sys, tensorflow as tf
        x = tf.placeholder(tf.float32)
        print(tf.Session().run([x * 2], {x: 1}), {"jax", "scipy", "tensorboard", "pooch"} & set(sys.modules))
    """
    assert run_program(tmp_path, program) == "[2.0] set()\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))", "(2, 3), (2, 3)"),
        ("tf.Session().run(tf.placeholder(tf.float32) * 2)", "You must feed a value"),
        ("tf.reduce_summ", "no tf.reduce_summ; the nearest name is tf.reduce_sum"),
        ("from tensorflow import relu", "no tf.relu; the nearest name is tf.nn.relu"),
        ("import tensorflow.nothing.here", "no tf.nothing"),
        ("tf.train.Saver(builder=len)", "does not support the argument builder"),
        ("tf.zeros([1], colour=1)", "colour"),
        ("x = = 1", "SyntaxError"),
        ("import skvideo.io", "pip install scikit-video"),
    ],
)
def test_an_error_shows_only_the_programs_frames(tmp_path, line, message):
    (tmp_path / "bad.py").write_text(f"import tensorflow as tf\n{line}\n")
    done = stillflow("run", tmp_path / "bad.py")
    assert done.returncode == 1
    assert message in done.stderr
    assert [line for line in done.stderr.splitlines() if 'File "' in line and "bad.py" not in line] == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "run a program unchanged"),
        (["--version"], 0, "stillflow 0."),
        (["run"], 2, "name a script"),
        (["run", "missing.py"], 2, "can't open file"),
        (["run", "--tf", "1.99", "x.py"], 2, "'1.99' is none of them"),
    ],
)
def test_the_command_line(arguments, status, message):
    done = stillflow(*arguments)
    assert done.returncode == status
    assert message in done.stdout + done.stderr


def test_spellings_of_a_release():
    assert [releases.parse(text) for text in ("1", "1.x", "1.10", "0.12.1", "1.7.0rc1")] == [
        (1, 15),
        (1, 15),
        (1, 10),
        (0, 12),
        (1, 7),
    ]
    with pytest.raises(TypeError, match="as a string"):
        tf.install(1.10)


def test_every_module_declares_its_names_and_each_has_help_and_pickles():
    names = namespace.all_names()
    for module in pkgutil.walk_packages([str(Path(namespace.__file__).parent)], "stillflow.api."):
        assert module.name in sys.modules
    for name, value in names.items():
        if inspect.isfunction(value):
            assert value.__doc__, name
        if callable(value):
            assert pickle.loads(pickle.dumps(value)) is value
    assert "keepdims" in inspect.signature(tf.reduce_sum).parameters
    assert {"nn", "Session"} <= set(dir(tf))


def test_the_example_prints_what_tensorflow_prints(tmp_path):
    done = stillflow("run", Path(__file__).parents[1] / "examples" / "digits.py", tmp_path)
    assert done.stdout.splitlines()[0] == "epoch  5: test loss 0.1599, accuracy 0.955", done.stderr
    assert float(done.stdout.split()[-1]) > 0.96
