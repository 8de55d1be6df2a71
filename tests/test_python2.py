import os
import shutil
from pathlib import Path

import pytest

from stillflow.launch import choice
from tests.helpers import run_program, stillflow

FILES = Path(__file__).parent / "files" / "python2"


def test_a_program_prints_what_python_2_printed(tmp_path):
    folder = shutil.copytree(FILES, tmp_path / "é code")
    before = sorted(folder.rglob("*"))
    done = stillflow("run", folder / "meaning.py", encoding="utf-8", env=os.environ | {"PYTHONUTF8": "1"})
    assert done.stdout == (FILES / "meaning.txt").read_text("utf-8"), done.stderr
    assert done.stderr.startswith("stillflow: running as Python 2, since ")
    assert sorted(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("main", "helper", "reason"),
    [
        ("print 1", "", "main.py:1 has its syntax"),
        ("import helper", "\nprint 1", "helper.py:2 has its syntax"),
        ("if x:\n\ta\n        b", "", "main.py:3 has its syntax"),
        ("print(1, 2)\nxrange(1)", "", "main.py:2 uses xrange"),
        ("import helper", "import cPickle", "helper.py:1 uses cPickle"),
        ("def f():\n d.iteritems()", "", "main.py:2 uses .iteritems()"),
        ("#!/usr/bin/python2.7", "", "main.py:1 asks for it"),
        ("import package.a", "", "package/a.py:1 imports b from beside it"),
        ("print(1 / 2)", "print 1", None),
        ("def f():\n xrange(1)\nprint(1, 2)", "", None),
        ("def f():\n import helper\nprint(1, 2)", "print 1", None),
        ("import helper\nf'{x}'", "print 1", None),
        ("from six.moves import xrange, cPickle\nxrange(1)", "", None),
        ("from helper import *\nxrange(1)", "xrange = range", None),
        ("try:\n import cPickle\nexcept ImportError:\n pass", "", None),
        ("if sys.version_info < (3,):\n unicode", "", None),
        ("import pandas\nseries.iteritems()\nsix.iterkeys(d)", "", None),
        ("x = = 1", "", None),
    ],
)
def test_which_python(tmp_path, monkeypatch, main, helper, reason):
    monkeypatch.chdir(tmp_path)
    Path("package").mkdir()
    for name, text in {"main": main, "helper": helper, "package/a": "import b", "package/b": ""}.items():
        Path(f"{name}.py").write_text(text)
    found = choice.survey("main.py").python2()
    assert (found and found.replace(os.sep, "/")) == reason


def test_the_option_overrides_and_libraries_keep_their_python(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "library.py").write_text("half = 1 / 2, range(1)")
    program = "import sys; sys.path.append('site-packages'); import library; print([1 / 2, library.half])"
    assert run_program(tmp_path, program, "--python", "2") == "[0, (0.5, range(0, 1))]\n"
    assert run_program(tmp_path, "#!python2\n" + program, "--python", "3") == "[0.5, (0.5, range(0, 1))]\n"


def test_a_traceback_shows_the_original_lines(tmp_path):
    (tmp_path / "main.py").write_bytes(
        "# coding: latin-1\r\nimport helper\r\nprint 'é', helper.f(0), 1\r\n".encode("latin-1")
    )
    (tmp_path / "helper.py").write_bytes(b"\xef\xbb\xbfdef f(n):\n    print `n`, 010 / n, 2")
    done = stillflow("run", "main.py", cwd=tmp_path, encoding="utf-8", env=os.environ | {"PYTHONUTF8": "1"})
    assert done.stderr.replace(str(tmp_path.resolve()) + os.sep, "").replace("~", "^").splitlines()[2:-1] == [
        '  File "main.py", line 3, in <module>',
        "    print 'é', helper.f(0), 1",
        "               ^^^^^^^^^^^",
        '  File "helper.py", line 2, in f',
        "    print `n`, 010 / n, 2",
        "               ^^^^^^^",
    ]


def test_a_syntax_error_gives_its_own_place(tmp_path):
    (tmp_path / "main.py").write_text("print 1\n\nx = = 2\n")
    done = stillflow("run", "main.py", cwd=tmp_path)
    assert done.returncode == 1
    assert 'main.py", line 3\n    x = = 2\n' in done.stderr


def test_tensors_autograph_and_spawned_workers(tmp_path):
    program = """
        import multiprocessing, tensorflow as tf
        def work(n):
            return n / 2
        @tf.function
        def halve(n):
            while n > 3:
                n /= 2
            return n
        if __name__ == "__main__":
            assert tf.train.BytesList(value=["a"]).value == [b"a"]
            x = tf.constant([7, 9])
            print tf.Session().run([x[0] / 2, 15 / x[0], tf.to_float(x[0]) / 2, halve(x[1])]), x.shape[0] / 2,
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print pool.map(work, [7])
    """
    assert run_program(tmp_path, program) == "[3, 2, 3.5, 2] 1 [3]\n"
