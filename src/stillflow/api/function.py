"""`tf.function`: a Python function that is traced once for each kind of arguments, and then runs as a plan."""

import functools
import inspect
import itertools
import re
import reprlib
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import tree

from stillflow.api import nest
from stillflow.api.concrete_function import ConcreteFunction, inline
from stillflow.api.namespace import export
from stillflow.api.tensor_spec import TensorSpec
from stillflow.api.variables import Variable
from stillflow.core.apply import convert
from stillflow.core.eager_tensor import EagerTensor, form_of_tensor
from stillflow.core.errors import OpError
from stillflow.core.graph import get_default_graph, graph_of
from stillflow.core.operand import Composite, regroup
from stillflow.core.origin import Origin
from stillflow.core.shapes import TensorShape
from stillflow.core.sparse_tensor import SparseTensor
from stillflow.core.tensor import Tensor

_RETRACES_BEFORE_A_WARNING = 5
_MAX_TRACES = 1024
_VALUES, _TEXT = {EagerTensor}, {str}


class _Same:
    """Part of a key: an argument that is told apart by its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _Weak(weakref.ref[Any]):
    """An argument such as a model, which a trace does not keep alive."""


def _weakly(value: Any) -> Any:
    kind: Any = type(value)
    is_plain_object = kind.__hash__ is object.__hash__ and kind.__eq__ is object.__eq__ and kind.__weakrefoffset__
    return _Weak(value) if is_plain_object and not isinstance(value, Composite) else value


def _strongly(value: Any) -> Any:
    return value() if type(value) is _Weak else value


def _key_of(value: Any, tensors: list[Any]) -> Any:
    """What a trace depends on of an argument. Its tensors are appended to the list."""
    kind = type(value)
    if kind is EagerTensor:
        tensors.append(value)
        return value.form
    if kind is list or kind is tuple:
        if _VALUES.issuperset(map(type, value)):
            tensors += value
            return kind, *map(form_of_tensor, value)
        return kind, *map(_key_of, value, itertools.repeat(tensors))
    if kind is bool or kind is int or kind is str:
        return kind, value
    if isinstance(value, np.ndarray):
        return _key_of(convert(value), tensors)
    if isinstance(value, TensorSpec | Tensor):
        tensors.append(value)
        return value.dtype.as_datatype_enum, value.shape._dims
    if isinstance(value, Composite):
        return kind, getattr(value, "_trace_key", None), _key_of(value._components(), tensors)
    if kind is dict and _TEXT.issuperset(map(type, value)):
        names = sorted(value)
        return kind, *names, _key_of([value[name] for name in names], tensors)
    if nest.is_nested(value):
        paths, leaves = zip(*flat, strict=True) if (flat := tree.flatten_with_path(value)) else ((), ())
        return kind, paths, _key_of(leaves, tensors)
    if isinstance(value, Variable) or not isinstance(value, Hashable):
        return _Same(value)
    return kind, repr(value) if isinstance(value, float | np.floating) else _weakly(value)


def _with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """The argument, with these tensors in the place of its own. One that has none stays the same object."""
    if isinstance(value, Tensor | TensorSpec | np.ndarray | Composite):
        return regroup(value, tensors)
    if not nest.is_nested(value):
        return value
    old = nest.flatten(value)
    new = [_with_tensors(leaf, tensors) for leaf in old]
    return value if all(a is b for a, b in zip(old, new, strict=True)) else nest.pack_sequence_as(value, new)


class Function:
    """What `tf.function` makes of a function."""

    runs_eagerly = False
    shown: dict[ConcreteFunction, None] | None = None
    """The traces that have run since `tf.summary.trace_on`."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Any,
        autograph: dict[str, Any] | bool,
        relax_shapes: bool,
    ) -> None:
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(s, TensorSpec) for s in nest.flatten(input_signature))
        ):
            raise TypeError(f"input_signature must be a list of tf.TensorSpec, not {input_signature!r}")
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self.input_signature = python_function, input_signature
        self._autograph, self._relax_shapes = autograph, relax_shapes
        self._name = re.sub(r"^_+|\W", "", getattr(python_function, "__name__", ""), flags=re.ASCII) or "function"
        self._owner: Callable[[], Any] | None = None
        self._methods: dict[int, Function] = {}
        self._traces: dict[Hashable, ConcreteFunction] = {}
        self._served: dict[Hashable, ConcreteFunction] = {}
        """The traces again, by the exact keys of the calls that they have served."""
        self._latest: dict[str, tuple[Hashable, str]] = {}
        self._retraces, self._has_warned = 0, False
        self._keyword_orders: dict[Hashable, tuple[tuple[str, ...], tuple[str, ...]]] = {}
        """For each way of calling it, the keywords that can go by position, and the rest."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """Each object has traces of its own, which do not keep it alive."""
        if instance is None:
            return self
        if id(instance) not in self._methods:
            method = Function(self.python_function, self.input_signature, self._autograph, self._relax_shapes)
            method._owner = weakref.ref(instance)
            weakref.finalize(instance, self._methods.pop, id(instance))
            self._methods[id(instance)] = method
        return _Method(self._methods[id(instance)], instance)

    def _python(self) -> Callable[..., Any]:
        return self.python_function if self._owner is None else types.MethodType(self.python_function, self._owner())

    def _converted(self) -> Callable[..., Any]:
        if not isinstance(self._autograph, dict):
            return self._python()
        from stillflow.api.autograph.conversion import convert

        return convert(self._python(), **self._autograph)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._python())

    @functools.cached_property
    def _takes_only_tensors(self) -> bool:
        """Whether the input signature has one tensor for each parameter."""
        kinds = [parameter.kind for parameter in self._signature.parameters.values()]
        specs = self.input_signature or ()
        return kinds == [inspect.Parameter.POSITIONAL_OR_KEYWORD] * len(specs) and not any(map(nest.is_nested, specs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if Function.runs_eagerly:
            return self._python()(*args, **kwargs)
        if kwargs or self.input_signature is not None:
            args, kwargs = self._canonical(args, kwargs)
        if not get_default_graph().is_eager:
            args, kwargs = nest.map_structure(lambda x: convert(x) if isinstance(x, np.ndarray) else x, (args, kwargs))
            return inline(lambda: self._converted()(*args, **kwargs), self._name)
        tensors: list[Any] = []
        key = _key_of((args, kwargs) if kwargs else args, tensors)
        if (trace := self._served.get(key)) is None or not _VALUES.issuperset(map(type, tensors)):
            with graph_of(tensors).as_default() as graph:
                if not graph.is_eager:
                    return self(*args, **kwargs)
            trace = self._trace_for(key, args, kwargs, tensors)
        else:
            self._retraces = 0
        if Function.shown is not None:
            Function.shown[trace] = None
        try:
            return trace.run(tensors)
        except OpError as error:
            raise error.with_traceback(None) from error.__cause__

    def _canonical(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments by position wherever they can be, and converted as the input signature says."""
        if self.input_signature is None:
            if (names := self._keyword_orders.get(layout := (len(args), *kwargs))) is None:
                bound = self._signature.bind(*range(len(args)), **{name: name for name in kwargs})
                names = self._keyword_orders[layout] = bound.args[len(args) :], tuple(bound.kwargs)
            return (*args, *map(kwargs.__getitem__, names[0])), {name: kwargs[name] for name in names[1]}
        count = len(self.input_signature)
        if is_plain := not kwargs and len(args) == count and self._takes_only_tensors:
            specs, leaves = self.input_signature, args
        else:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
        try:
            if not is_plain:
                leaves = nest.flatten_up_to(tuple(self.input_signature), bound.args[:count], check_types=False)
                specs = nest.flatten(self.input_signature)
            tensors = [
                x if isinstance(x, TensorSpec) else convert(x, s.dtype) for x, s in zip(leaves, specs, strict=True)
            ]
            if not all(spec.is_compatible_with(tensor) for spec, tensor in zip(specs, tensors, strict=True)):
                raise ValueError(f"the shapes are {[str(tensor.shape) for tensor in tensors]}")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the arguments of {self._name} do not fit its input_signature {self.input_signature}: {error}"
            ) from None
        if is_plain:
            return tuple(tensors), {}
        return (*nest.pack_sequence_as(tuple(self.input_signature), tensors), *bound.args[count:]), bound.kwargs

    def _trace_for(
        self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]
    ) -> ConcreteFunction:
        """The trace for a key that is new. One for a looser signature may serve."""
        specs = self._specs(args, kwargs, tensors)
        general = _key_of(_with_tensors((args, kwargs) if kwargs else args, iter(specs)), [])  # type: ignore[arg-type]
        if len(self._served) >= _MAX_TRACES:
            self._served.clear()
        if general not in self._traces:
            self._forget_the_unreachable()
            if len(self._traces) >= _MAX_TRACES:
                del self._traces[next(iter(self._traces))]
            self._explain_retrace(args, kwargs)
            self._traces[general] = self._trace(args, kwargs, specs, tensors)
        else:
            self._retraces = 0
        self._served[key] = trace = self._traces[general]
        return trace

    def _forget_the_unreachable(self) -> None:
        """Drops the traces for objects that are gone, and with them their variables."""
        for traces in self._traces, self._served:
            for key in [key for key, trace in traces.items() if any(ref() is None for ref in trace.weak_arguments)]:
                del traces[key]

    def _specs(self, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]) -> list[TensorSpec]:
        names: list[str] = []
        bound = self._signature.bind(*args, **kwargs).arguments
        by_position = [*bound][: len(args)]
        for name, value in [*zip([*by_position, *["args"] * len(args)], args, strict=False), *sorted(kwargs.items())]:
            _key_of(value, own := [])  # type: ignore[var-annotated]
            names += [f"{name}_{number}" if number else name for number in range(len(own))]
        declared = nest.flatten(self.input_signature or ())
        models = [*declared, *tensors[len(declared) :]]
        specs = [
            TensorSpec(x.shape, x.dtype, x.name if isinstance(x, TensorSpec) and x.name else name)
            for x, name in zip(models, names, strict=True)
        ]
        # The number of entries of a sparse tensor is no part of its type.
        sparse = [leaf for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, SparseTensor)]
        entries = {id(part) for leaf in sparse for part in (leaf.indices, leaf.values)}
        for spec, model in zip(specs, models, strict=True):
            if id(model) in entries:
                spec.shape = TensorShape([None]).concatenate(spec.shape[1:])
        if self._relax_shapes:
            for trace in self._traces.values():
                if [(s.name, s.dtype) for s in trace._specs] == [(s.name, s.dtype) for s in specs]:
                    for spec, earlier in zip(specs, trace._specs, strict=True):
                        spec.shape = spec.shape.most_specific_compatible_shape(earlier.shape)
        return specs

    def _trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], specs: list[TensorSpec], tensors: list[Any]
    ) -> ConcreteFunction:
        # The trace keeps this function, and must not keep the values of its first call.
        args, kwargs = _with_tensors((args, kwargs), iter(specs))  # type: ignore[arg-type]
        by_position, by_name = list(map(_weakly, args)), {name: _weakly(x) for name, x in kwargs.items()}

        def model() -> Any:
            return list(map(_strongly, by_position)), {name: _strongly(x) for name, x in by_name.items()}

        def of_tensors(*inputs: Tensor) -> Any:
            positional, named = _with_tensors(model(), iter(inputs))
            return self._converted()(*positional, **named)

        given = tensors if all(type(tensor) is EagerTensor for tensor in tensors) else []
        trace = ConcreteFunction(of_tensors, self._name, specs, given)
        if trace.graph.new_variables:
            # Only a second trace tells a variable that is made once from one that would be made on every call.
            trace = ConcreteFunction(of_tensors, self._name, specs, given)
            if again := trace.graph.new_variables:
                raise ValueError(
                    "tf.function-decorated function tried to create variables on non-first call: "
                    f"make {again[0].name!r} outside {self._name}, or only once\n  built at {again[0].op.origin}"
                )
        trace.described_call = lambda: self._signature.bind(*model()[0], **model()[1])
        trace.weak_arguments = [x for x in (*by_position, *by_name.values()) if type(x) is _Weak]
        return trace

    def _explain_retrace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        arguments = self._signature.bind(*args, **kwargs).arguments
        before, self._latest = self._latest, {name: (_key_of(x, []), _describe(x)) for name, x in arguments.items()}
        self._retraces += 1
        if self._retraces >= _RETRACES_BEFORE_A_WARNING and not self._has_warned:
            self._has_warned = True
            changes = [
                f"{name} was {before[name][1]} and is now {text}"
                for name, (key, text) in self._latest.items()
                if name in before and before[name][0] != key
            ]
            message = (
                f"{self._name} has been traced anew on each of its last {self._retraces} calls, which is slow: "
                f"{'; '.join(changes) or 'its arguments differ'}. "
                "Pass changing numbers as tensors, and give changing shapes an input_signature"
            )
            warnings.warn_explicit(message, UserWarning, *Origin.of_caller())

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, among which a `TensorSpec` may stand for a tensor."""
        if not (args or kwargs) and self.input_signature is not None:
            args = tuple(self.input_signature)
        args, kwargs = self._canonical(args, kwargs)
        tensors: list[Any] = []
        key = _key_of((args, kwargs) if kwargs else args, tensors)
        self._retraces = 0
        trace = self._served.get(key) or self._trace_for(key, args, kwargs, tensors)
        # Whoever holds the trace may build it into a graph, which takes its arguments.
        trace.structured_input_signature = _with_tensors((args, kwargs), iter(trace._specs))  # type: ignore[arg-type]
        return trace


def _describe(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return f"{value.dtype.name} of shape {value.shape}"
    return f"the Python value {reprlib.repr(value)}"


class _Method:
    """A function of an object, which it keeps alive as a bound method does."""

    def __init__(self, function: Function, instance: Any) -> None:
        self._function, self.__self__ = function, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self._function._python()

    python_function = __wrapped__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)


@export("function", "contrib.eager.defun", "contrib.eager.function")
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    experimental_autograph_options: Any = None,
    experimental_relax_shapes: bool = False,
    experimental_compile: bool | None = None,
) -> Any:
    """Makes a function run as a graph. It is traced once for each combination of dtypes, shapes and Python values.

    Its ops take effect in the order written. With `autograph`, Python's `if`, `for` and `while` may depend on tensors.
    """

    def decorate(func: Callable[..., Any]) -> Function:
        return Function(
            func, input_signature, autograph and {"features": experimental_autograph_options}, experimental_relax_shapes
        )

    return decorate if func is None else decorate(func)


@export("config.experimental_run_functions_eagerly")
def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every `tf.function` run as plain Python, for debugging."""
    Function.runs_eagerly = bool(run_eagerly)
