import os
import zipapp
from pathlib import Path

import pytest

from stillflow.launch import choice
from tests.helpers import run_program, stillflow

TF, V1 = "import tensorflow as tf\n", "import tensorflow.compat.v1 as tf\n"


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    """Writes main.py and other files, and says what is chosen, as in "1.15 since ..."."""
    monkeypatch.chdir(tmp_path)

    def choose(main, files=(), target="main.py", as_module=False):
        for name, text in {"main.py": main, **dict(files)}.items():
            Path(name).parent.mkdir(exist_ok=True, parents=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        found = choice.survey(target, as_module).release()
        return found and "{}.{} {}".format(*found.release, found.reason.replace(os.sep, "/"))

    return choose


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (TF, "1.15 the default"),
        (TF + "tf.Session().run(tf.nn.dropout(x, 0.8))", "1.15 since main.py:2 uses tf.Session"),
        (TF + "tf.Session()\ntf.mul(a, b)", "0.12 since main.py:3 uses tf.mul"),
        (TF + "tf.concat(1, parts)", "0.12 since main.py:2 calls tf.concat with the axis first"),
        (TF + "tf.Session(tf.nn.softmax_cross_entropy_with_logits(a, b))", "0.12 since"),
        (TF + "tf.contrib.bayesflow.stochastic_tensor.anything", "1.4 since"),
        (TF + "from tensorflow.contrib.layers.python.layers import utils", "1.15 since"),
        ("from tensorflow import random as r\nr.set_seed(1)", "2.0 since main.py:2 uses tf.random.set_seed"),
        (TF + "m.fit(tf.nn.dropout(x, keep_prob=0.8))", "1.15 since main.py:2 calls tf.nn.dropout with keep_prob="),
        (TF + "tf.random.set_seed(1)\ntf.repeat", "2.0 since main.py:2 uses tf.random.set_seed"),
        (TF + "tf.nn.rnn(tf.nn.rnn_cell.LSTMCell(n))\nm.initial_state.eval()", "0.10 since main.py:3 takes an LSTM's"),
        (TF + "tf.nn.rnn(tf.nn.rnn_cell.LSTMCell(n))\nstate = tf.placeholder('float', [None, 2*n])", "0.10 since"),
        (TF + "tf.nn.rnn(tf.nn.rnn_cell.LSTMCell(n, state_is_tuple=False))\nstate.eval()", "0.12 since"),
        (TF + "tf.nn.rnn(tf.nn.rnn_cell.GRUCell(n))\nstate.eval()", "0.12 since"),
        # The mode that it counts on
        (TF + "m.fit()\ntf.GradientTape()", "2.0 since main.py:3 uses a GradientTape"),
        (TF + "tf.GradientTape()\ntf.enable_eager_execution()", "1.15 since main.py:3"),
        (TF + "tf.GradientTape()\ntf.Session()", "1.15 since main.py:3"),
        (TF + "m.fit()\nx.numpy()", "2.0 since main.py:3 calls .numpy()"),
        (TF + "import torch\nm.fit()\nx.numpy()", "1.15 the default"),
        (TF + "print(tf.constant(1))", "2.0 since main.py:2 calls tf.constant and nothing runs a graph"),
        (TF + "tf.keras.Sequential().fit(tf.nn.dropout(x, 0.5))", "2.0 since main.py:2 uses tf.keras"),
        (TF + "tf.keras.Model().compile(metrics=['accuracy'])\nlogs['acc']", "1.15 since main.py:3 knows Keras's"),
        ("import keras\nkeras.Model(metrics=['accuracy'], monitor='val_accuracy')", "2.0 since main.py:2 knows"),
        (TF + "tf.keras.backend.gradients(y, x)", "1.15 since main.py:2 asks Keras for symbolic gradients"),
        (V1 + "tf.disable_v2_behavior()\ntf.nn.dropout(tf.placeholder(), 0.8)", "1.15 the default"),
        (V1 + "tf.Session()", "1.15 since main.py:2 uses tf.compat.v1.Session and nothing turns eager mode off"),
        (V1 + "tf.disable_eager_execution()\ntf.Session()\nfrom tensorflow import optimizers", "2.0 since main.py:4"),
        (TF + "tf = tf.compat.v1\ntf.enable_v2_behavior()", "2.0 since main.py:3 enables"),
        # Probes
        (TF + "try:\n mul = tf.mul\nexcept AttributeError:\n mul = tf.multiply\nmul(a, b)", "1.15 the default"),
        (TF + "if hasattr(tf, 'pack'):\n tf.pack(a)\nelse:\n tf.random.set_seed(1)", "1.15 the default"),
        (TF + "old = tf.__version__ < '1'\ntf.mul if old else tf.multiply", "1.15 the default"),
        (TF + "def old():\n return tf.VERSION < '1'\nif old():\n tf.mul", "1.15 since main.py:3 uses tf.VERSION"),
        (TF + "def f():\n if hasattr(tf, 'stack'):\n  return 1\n return tf.pack\ntf.Session", "1.15 since main.py:6"),
        (TF + "tf.mul = tf.multiply\ntf.mul", "1.15 the default"),
        ("try:\n " + V1 + "except ImportError:\n " + TF + "tf.pack", "1.15 the default"),
        (TF + "try:\n for step in steps:\n  tf.mul\nexcept Exception:\n pass", "0.12 since"),
        # Code that no release suits throughout
        (TF + "tf.mul\ntf.layers.dense", "1.15 since main.py:3 uses tf.layers.dense, although main.py:2 uses tf.mul"),
        (TF + "tf.random.set_seed\ntf.optimizers.SGD\ntf.log", "2.0 since main.py:2 uses tf.random.set_seed, although"),
        (TF + "assert tf.__version__.startswith('2.')\ntf.log\ntf.ceil", "2.0 since main.py:2 asserts"),
        # Statements
        ("# %tensorflow_version 2.x\n" + TF + "m.fit(tf.nn.dropout(x, 0.8))", "2.0 since main.py:1 says"),
        ("#%tensorflow_version 1.x\n#!pip install -q tensorflow-gpu==1.7.0\n" + TF, "1.7 since main.py:2 asks for"),
        (
            "# pip install tensorflow==2.3\n" + TF + "tf.Session",
            "2.0 since main.py:1 asks for tensorflow==2.3, although",
        ),
        ("# This fails on tensorflow==2.0\n# pip install tensorflow-hub==0.7\n" + TF, "1.15 the default"),
    ],
)
def test_what_a_script_shows(chosen, source, expected):
    assert chosen(source).startswith(expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TF + "m.fit(tf.nn.dropout(x, 0.8))", "tf.nn.dropout at main.py:2 takes the share"),
        ("from tensorflow.keras.layers import *\nLSTM(3)", "tf.keras.layers.LSTM at main.py:2"),
        (TF + "m.fit(tf.where(c, x, y))", "tf.where at main.py:2"),
        (TF + "tf.log\ntf.random.set_seed\ntf.nn.dropout(x, p)", "uses tf.log and main.py:3 uses tf.random.set_seed"),
    ],
)
def test_it_stops_where_the_candidates_disagree(chosen, source, message):
    with pytest.raises(choice.Undecided, match=message):
        chosen(source)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "requirements.txt",
            "numpy\ntensorflow-gpu==1.4.1  # old\n",
            "1.4 since requirements.txt:2 asks for tensorflow-gpu==1.4.1",
        ),
        ("requirements.txt", "numpy\r\ntensorflow==1.4.1\r\n".encode("utf-16"), "1.4 since requirements.txt:2"),
        ("requirements-cpu.txt", "tensorflow >= 1.2, < 1.13".encode("utf-8-sig"), "1.12 since"),
        ("requirements.txt", "tensorflow<1.13.2", "1.13 since"),
        ("requirements.txt", "tensorflow~=1.8.0", "1.8 since"),
        ("requirements.txt", "tensorflow~=1.8", "1.15 since"),
        ("requirements.txt", "tensorflow==0.10.0rc0", "0.10 since"),
        ("requirements.txt", "tensorflow==2.5.1", "1.15 since main.py:2"),
        ("requirements.txt", "# tensorflow==1.4\nmesh-tensorflow==0.9\ntensorflow_probability==0.7", "1.15 since main"),
        ("environment.yml", "dependencies:\n  - tensorflow=1.9.0=py36_0\n", "1.9 since"),
        ("Pipfile", 'tensorflow = "==1.5"', "1.5 since Pipfile:1 asks for tensorflow==1.5"),
        ("pyproject.toml", 'tensorflow = "1.6.0"', "1.6 since"),
        ("setup.py", "setup(install_requires=['six', 'tensorflow==1.3.0', 'a==2'])", "1.3 since"),
    ],
)
def test_a_pinned_requirement_that_the_code_does_not_contradict(chosen, name, text, expected):
    assert chosen(TF + "tf.Session()", {name: text}).startswith(expected)


def test_requirements_are_sought_up_to_the_top_of_the_repository(chosen):
    files = {"requirements.txt": "tensorflow==1.3", "a/b/run.py": TF}
    assert chosen("", files, "a/b/run.py").startswith("1.3")
    assert chosen("", {"a/.git/HEAD": ""}, "a/b/run.py") == "1.15 the default"


def test_a_folder_that_is_named_for_2_decides_what_the_code_leaves_open(chosen):
    files = {"tf2/rnn.py": TF + "tf.keras.layers.LSTMCell(3)", "tf2/old.py": TF + "tf.Session()"}
    assert chosen("", files, "tf2/rnn.py") == "2.0 since it lies in the folder tf2"
    assert chosen("", files, "tf2/old.py").startswith("1.15")


def test_only_the_modules_that_the_program_reaches_count(chosen):
    files = {
        "package/__init__.py": "from . import broken, shim",
        "package/shim.py": "import main\n" + TF + "IS_NEW = hasattr(tf, 'stack')\nif __name__ == '__main__':\n tf.pack",
        "package/broken.py": b"print 'old' \xff\0",
        "package/model.py": "# coding: latin-1\r\n# é\r\nfrom .shim import *\r\nif IS_NEW: tf.mul\r\ntf.log".encode(
            "latin-1"
        ),
        "unused.py": TF + "tf.mul",
        "lib/far.py": TF + "tf.pack",
    }
    assert chosen("from package import model", files) == "1.15 since package/model.py:5 uses tf.log"
    assert chosen("", target="package.model", as_module=True) == "1.15 since package/model.py:5 uses tf.log"
    assert chosen("import sys\nsys.path.append('lib')\nimport far") == "0.12 since lib/far.py:2 uses tf.pack"
    assert chosen("import numpy") is None


def test_a_folder_or_an_archive(chosen):
    assert chosen("", {"app/__main__.py": "import old", "app/old.py": TF + "tf.mul"}, "app").startswith("0.12")
    zipapp.create_archive("app")
    assert chosen("", target="app.pyz").startswith("0.12")


def test_the_command_reports_its_choice_or_stops(tmp_path):
    (tmp_path / "a.py").write_text(TF + "print(tf.__version__, tf.Session().run(tf.neg(7) // 2))")
    done = stillflow("run", "a.py", cwd=tmp_path)
    assert (done.stdout, done.stderr) == (
        "0.12.1 -3\n",
        "stillflow: running as TensorFlow 0.12, since a.py:2 uses tf.neg\n",
    )
    (tmp_path / "a.py").write_text(TF + "print('ran')\nlambda: m.fit(tf.nn.dropout(x, 0.8))")
    done = stillflow("run", "a.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--tf 1.15 or --tf 2.0" in done.stderr
    assert stillflow("run", "--tf", "2.0", "a.py", cwd=tmp_path).stdout == "ran\n"


def test_a_spawned_worker_inherits_the_choice(tmp_path):
    program = """
        import multiprocessing, tensorflow as tf
        def work(seed):
            tf.random.set_seed(seed)
            return tf.__version__, hasattr(tf, "Session")
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(work, [1]))
    """
    assert run_program(tmp_path, program) == "[('2.0.0', False)]\n"
