"""Converted functions against the same functions as plain Python, and what recorded cases cannot show."""

import functools
import traceback

import numpy as np
import pytest

import stillflow as tf
from stillflow.api.autograph.conversion import convert
from tests.helpers import run_program

pytestmark = pytest.mark.usefixtures("eager")
LAST = None


def nested_returns(n):
    if n > 0:  # noqa: SIM102
        if n % 2 > 0:
            return n * 10
    n += 1
    if 0 < n < 4:
        return -n
    return n


def endless(n):
    total: int = 0
    while True:
        total += n
        n -= 1
        if n <= 0:
            break
    return total


def nested_loops(n):
    total = 0
    for i in range(n):
        for j in range(1, i):
            if j > 2:
                break
            if i + j > 5 or not j > 1:
                continue
            total += i * j
    for k in range(n, 0, -2):
        total += k
    return total


def partly_defined(n):
    while n > 1:
        if n > 3:
            half = n // 2
            n = half
        else:
            n -= 1
    return n


class Base:
    def step(self, n):
        return n + 1 if n > 2 else n


class Counter(Base):
    def __init__(self):
        self.__total, self.seen = 0, {"odd": 0}

    def step(self, n):
        for i in range(n):
            if i % 2 > 0:
                self.seen["odd"] += 1
                self.__total += super().step(i)
        return self.__total * 100 + self.seen["odd"]


def attributes(n):
    return Counter().step(n)


def closures(n):
    total = 0

    def add(amount, *, times=2):
        nonlocal total
        if amount > 1:
            total += amount * times

    scale = 1
    result = lambda: total * scale  # noqa: E731
    if n > 4:
        total, scale = 7, 2
    add(n)
    functools.partial(add, times=3)(n - 1)
    return result()


SIGNS = lambda n: 1 if n > 0 else -1, lambda n: (lambda: 5 if n > 2 else 7)()


def lambdas_on_one_line(n):
    return SIGNS[0](n) * SIGNS[1](n)


@pytest.mark.parametrize(
    "function", [nested_returns, endless, nested_loops, partly_defined, attributes, closures, lambdas_on_one_line]
)
def test_tensors_take_the_paths_that_numbers_do(function, executor):
    traced = tf.function(function)
    for n in range(-1, 7):
        assert traced(tf.constant(n)).numpy() == convert(function)(n) == function(n)


def factorial(n):
    return n * factorial(n - 1) if n else 1


def odd_corners(n):
    global LAST
    found = []
    if n > 1:
        LAST = n
    for i in range(n):
        try:
            found.append(6 // (i - 1))
        except ZeroDivisionError as error:
            found.append(type(error))
            continue
        finally:
            found.append(None)
        if i == 3:
            break
    else:
        found.append("exhausted")
    if (m := len(found)) and m > 2:
        found.append(m)
    return found, [f"{i:>{n}}" for i in range(n) if i], factorial(n), list(evens(n))


def evens(n):
    for i in range(n):
        if i % 2 == 0:
            yield i


def sets_a_global(n):  # noqa: RET503
    global LAST
    if n > 1:
        LAST = n
    while n:
        n -= 1
        if n == 3:
            break
    else:
        return "exhausted"
    with np.errstate():
        for i in range(n):
            if i > 1:
                return i


@pytest.mark.parametrize("function", [odd_corners, sets_a_global])
def test_plain_python_keeps_its_meaning(function, caplog):
    for n in range(2, 6):
        result = convert(function)(n)
        assert n == LAST
        assert result == function(n)
    assert not caplog.records


def test_errors_point_at_the_programs_own_lines():
    @tf.function
    def function(x):
        for _ in x:
            if x[0] > 0:
                x = tf.gather(x, [5, 5])
        return x

    line = function.python_function.__code__.co_firstlineno + 4
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"test_autograph.py:{line}: x = tf.gather"):
        function(tf.ones([2]))
    with pytest.raises(TypeError, match="string") as raised:
        function(tf.constant(["a"]))
    assert (__file__, line - 1) in [(f.filename, f.lineno) for f in traceback.extract_tb(raised.tb)]


def test_a_loop_is_not_unrolled():
    def size(count):
        @tf.function
        def function(x):
            for row in tf.ones([count, 2]):
                x += row
            for i in tf.range(count):
                x *= float(i)
            return x

        return len(function.get_concrete_function(tf.ones([2])).graph.get_operations())

    assert size(3) == size(300)


def test_a_function_without_source_runs_as_it_is():
    names = {}
    exec("def double(x):\n return x * 2 if x.shape.rank == 0 else x", names)
    assert convert(names["double"]) is names["double"]
    assert tf.function(names["double"])(tf.constant(2)).numpy() == 4


def test_malt_is_imported_only_for_control_flow(tmp_path):
    source = """
        import sys, tensorflow as tf
        helper = lambda x: tf.tanh(x)
        tf.function(lambda x: helper(x))(1.0)
        print("malt" in sys.modules)
        tf.function(lambda x: x if x > 0 else -x)(tf.constant(1.0))
        print("malt" in sys.modules)
    """
    assert run_program(tmp_path, source, "--tf", "2.0").split() == ["False", "True"]
