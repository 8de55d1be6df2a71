"""`tf.test.TestCase`, and running a file of them."""

import atexit
import contextlib
import functools
import random
import re
import shutil
import tempfile
import threading
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stillflow.api import nest
from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.core import devices
from stillflow.core.defaults import stacks
from stillflow.core.errors import OpError
from stillflow.core.graph import Graph, get_default_graph, reset_default_graph
from stillflow.core.operand import Symbolic

_SEED = 87654321
_FLOAT_FIELD = r"(?m)(?<=: )-?\d+\.\d+(e[-+]\d+)?$"


@export("test.get_temp_dir")
@functools.cache
def get_temp_dir() -> str:
    """A folder that is removed when the process ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@export("test.main")
def main(argv: Sequence[str] | None = None) -> None:
    """Runs the tests of the main module, and exits."""
    unittest.main(argv=None if argv is None else list(argv), verbosity=2)


class _CheckedThread(threading.Thread):
    """Joining it raises what it raised."""

    _error: BaseException | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self._error = error

    def join(self, timeout: float | None = None) -> None:
        super().join(timeout)
        if self._error:
            raise AssertionError(f"a checked thread failed: {self._error}") from self._error


@export("test.TestCase", "python.framework.test_util.TensorFlowTestCase")
class TestCase(unittest.TestCase):
    """Gives each test a new, seeded graph, sessions, and assertions on arrays and tensors."""

    _cached_session: Session | None = None
    _temp_dir: str | None = None

    def setUp(self) -> None:
        random.seed(_SEED)
        np.random.seed(_SEED)
        stacks.graphs.clear()
        reset_default_graph()
        get_default_graph().set_seed(_SEED)

    def get_temp_dir(self) -> str:
        """A folder of this test's own."""
        self._temp_dir = self._temp_dir or tempfile.mkdtemp(dir=get_temp_dir())
        return self._temp_dir

    @contextlib.contextmanager
    def session(
        self, graph: Graph | None = None, config: Any = None, use_gpu: bool = False, force_gpu: bool = False
    ) -> Iterator[Session | None]:
        """A new default session. Whether a plan runs on a GPU remains the runtime's choice."""
        if graph is None and get_default_graph().is_eager:
            yield None
            return
        with Session(graph=graph, config=config) as session:
            yield session

    @contextlib.contextmanager
    def cached_session(
        self, graph: Graph | None = None, config: Any = None, use_gpu: bool = False, force_gpu: bool = False
    ) -> Iterator[Session | None]:
        """`session`, except that it is the same one throughout the test."""
        if graph is None and get_default_graph().is_eager:
            yield None
            return
        if self._cached_session is None:
            self._cached_session = Session(graph=graph, config=config)
            self.addCleanup(self._cached_session.close)
        with self._cached_session.graph.as_default(), self._cached_session.as_default():
            yield self._cached_session

    def test_session(
        self, graph: Graph | None = None, config: Any = None, use_gpu: bool = False, force_gpu: bool = False
    ) -> Any:
        """`cached_session`, or `session` if there is a graph. Its name makes it count as a test, which does nothing."""
        if self._testMethodName == "test_session":
            return None
        return (self.cached_session if graph is None else self.session)(graph, config, use_gpu, force_gpu)

    def evaluate(self, tensors: Any) -> Any:
        """The values of nested tensors, in a graph or in eager mode."""
        if get_default_graph().is_eager:
            return nest.map_structure(
                lambda x: x.numpy() if hasattr(x, "numpy") else x, tensors, expand_composites=True
            )
        if stacks.sessions:
            return stacks.sessions[-1].run(tensors)
        with self.cached_session() as session:
            assert session
            return session.run(tensors)

    def checkedThread(self, target: Callable[..., Any], args: Any = None, kwargs: Any = None) -> threading.Thread:
        """A thread whose exception fails the test when it is joined."""
        return _CheckedThread(target=target, args=args or (), kwargs=kwargs)

    def _array(self, value: Any) -> Any:
        return np.asarray(self.evaluate(value) if isinstance(value, Symbolic) else value)

    def _pair(self, a: Any, b: Any, msg: Any) -> tuple[Any, Any]:
        a, b = self._array(a), self._array(b)
        self.assertEqual(a.shape, b.shape, f"the shapes differ. {msg or ''}")
        return a, b

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Shapes and elements are equal."""
        np.testing.assert_array_equal(*self._pair(a, b, msg), err_msg=msg or "")

    def assertAllClose(self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None) -> None:
        """Shapes are equal, and elements nearly so. Dictionaries and ragged lists are compared part by part."""
        a, b = (x._asdict() if hasattr(x, "_asdict") else x for x in (a, b))
        if isinstance(a, Mapping):
            self.assertCountEqual(a, b, msg)
            a, b = [a[key] for key in a], [b[key] for key in a]
        if isinstance(a, list | tuple) and not all(map(np.isscalar, a)) and not isinstance(b, Symbolic):
            self.assertEqual(len(a), len(b), msg)
            for first, second in zip(a, b, strict=True):
                self.assertAllClose(first, second, rtol, atol, msg)
        else:
            a, b = self._pair(a, b, msg)
            if np.ndim(atol) and np.allclose(a, b, rtol, atol):  # NumPy's assertion takes only one tolerance.
                return
            np.testing.assert_allclose(a, b, rtol, np.min(atol), err_msg=msg or "")

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        msg: Any = None,
    ) -> None:
        """`assertAllClose`, with the tolerances of the coarsest dtype."""
        a, b = self._pair(a, b, msg)
        if {a.dtype.name, b.dtype.name} & {"float32", "complex64"}:
            rtol, atol = max(rtol, float_rtol), max(atol, float_atol)
        if "float16" in (a.dtype.name, b.dtype.name):
            rtol, atol = max(rtol, half_rtol), max(atol, half_atol)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertNotAllClose(self, a: Any, b: Any, **kwargs: Any) -> None:
        """`assertAllClose` would fail."""
        self.assertRaises(AssertionError, self.assertAllClose, a, b, **kwargs)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """`assertAllEqual` would fail."""
        with self.assertRaises(AssertionError, msg=msg):
            self.assertAllEqual(a, b)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        """Two numbers differ by at most `err`."""
        self.assertTrue(f1 == f2 or abs(f1 - f2) <= err, f"{f1} != {f2} +/- {err}. {msg or ''}")

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        """`assertNear`, for each pair."""
        self.assertEqual(len(farray1), len(farray2), msg)
        for first, second in zip(farray1, farray2, strict=True):
            self.assertNear(first, second, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """The norm of the difference is below `err`."""
        self.assertLess(np.linalg.norm(ndarray1 - ndarray2), err, msg)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        """Every element is one of these."""
        self.assertFalse(set(self._array(target).ravel().tolist()) - set(expected_set))

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        """Every element lies between the bounds."""
        target = self._array(target)
        (self.assertGreater if open_lower_bound else self.assertGreaterEqual)(target.min(), lower_bound)
        (self.assertLess if open_upper_bound else self.assertLessEqual)(target.max(), upper_bound)

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        """The value has this dtype."""
        self.assertEqual(self._array(target).dtype, expected_dtype)

    def assertShapeEqual(self, np_array: Any, tf_tensor: Any, msg: Any = None) -> None:
        """The tensor's static shape is the array's."""
        self.assertEqual(list(np_array.shape), tf_tensor.get_shape().as_list(), msg)

    def assertDeviceEqual(self, device1: str | None, device2: str | None, msg: Any = None) -> None:
        """Two names mean one device."""
        self.assertEqual(devices.parse(device1 or ""), devices.parse(device2 or ""), msg)

    def assertStartsWith(self, actual: Any, expected_start: Any, msg: Any = None) -> None:
        """The string has this beginning."""
        self.assertEqual(actual[: len(expected_start)], expected_start, msg)

    def assertLen(self, container: Any, expected_len: int, msg: Any = None) -> None:
        """The container has so many items."""
        self.assertEqual(len(container), expected_len, msg)

    def assertEmpty(self, container: Any, msg: Any = None) -> None:
        """The container has no item."""
        self.assertLen(container, 0, msg)

    def assertProtoEquals(self, expected_message_maybe_ascii: Any, message: Any, msg: Any = None) -> None:
        """The message equals another, which may be given as text. Floats are compared to seven digits."""
        from google.protobuf import text_format

        expected = expected_message_maybe_ascii
        expected = text_format.Merge(expected, type(message)()) if type(expected) is str else expected
        first, second = (
            re.sub(_FLOAT_FIELD, lambda match: f"{float(match[0]):.7g}", str(x)) for x in (expected, message)
        )
        self.assertEqual(first, second, msg)

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(self, exception_type: Any, expected_err_re_or_predicate: Any) -> Iterator[None]:
        """The block raises this, with a message that matches or an error that the function accepts."""
        with self.assertRaises(exception_type) as caught:
            yield
        error, wanted = caught.exception, expected_err_re_or_predicate
        self.assertTrue(wanted(error) if callable(wanted) else re.search(wanted, str(error)), f"unexpected: {error}")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        """`assertRaisesWithPredicateMatch`, for an error of a run."""
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    assertItemsEqual = unittest.TestCase.assertCountEqual
    assertEquals, assertNotEquals = unittest.TestCase.assertEqual, unittest.TestCase.assertNotEqual
    assertRaisesRegexp, assertRegexpMatches = unittest.TestCase.assertRaisesRegex, unittest.TestCase.assertRegex


def _bound(comparison: str, extreme: str) -> None:
    def check(self: TestCase, a: Any, comparison_target: Any) -> None:
        getattr(self, f"assert{comparison}")(getattr(self._array(a), extreme)(), comparison_target)

    setattr(TestCase, f"assertAll{comparison}", check)


for _or_equal in ("", "Equal"):
    _bound(f"Greater{_or_equal}", "min")
    _bound(f"Less{_or_equal}", "max")
