"""A model as a JAX function. Its gradient is the graph's own, converted in the same way."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from stillflow.autodiff.reverse import backpropagate, is_differentiable
from stillflow.conversion import idioms
from stillflow.conversion.model import (
    VARIABLES,
    Lowered,
    Model,
    lowered,
    name_of,
    needed,
    plan_for,
    settled,
    specialize,
)
from stillflow.conversion.obstacles import Obstacles
from stillflow.conversion.sources import free_name
from stillflow.core import dims as dims_
from stillflow.core import dtypes
from stillflow.core.apply import apply
from stillflow.core.dtypes import DType
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import Graph
from stillflow.core.spec import Array, Spec
from stillflow.core.tensor import Tensor
from stillflow.runtime.branching import Branching
from stillflow.runtime.looping import Looping
from stillflow.runtime.plan import Plan
from stillflow.runtime.program import Program
from stillflow.runtime.rewrites import repeated_element
from stillflow.runtime.xla import control

# isort: split
# Only after `runtime.xla`, which keeps the import from drawing on NumPy's generator.
import jax
import jax.numpy as jnp

_DRAWS: dict[str, Callable[..., Array]] = {
    "RandomUniform": jax.random.uniform,
    "RandomStandardNormal": jax.random.normal,
    "TruncatedNormal": lambda key, shape, dtype: jax.random.truncated_normal(key, -2, 2, shape, dtype),
}
_GENERATOR = "threefry2x32"


def convert(model: Model) -> tuple[Callable[..., Any], dict[str, Array]]:
    outputs, inputs = list(model.outputs.values()), dict(model.inputs.values())
    plan = plan_for([*inputs, *model.fixed], outputs)
    model.fixed |= idioms.without_early_stops(plan) | idioms.masks_of_ones(plan, model.fixed)
    general, values = settled(model, _is_parameter)
    _note_obstacles(general.program, model.obstacles, shapes_matter=False)
    model.obstacles.check("JAX")
    state = dict(zip(general.variables, values, strict=True)) or _frozen_variables(plan)
    parameters: dict[str, Tensor] = {}
    for variable in sorted((x for x in state if _is_parameter(state[x])), key=lambda x: x.op.index):
        parameters[free_name(name_of(variable), parameters)] = variable
    fed = inputs | {x: Spec(x.spec.dtype, state[x].shape) for x in parameters.values()}
    constants = {x: value for x, value in state.items() if x not in fed}
    compute, names, specs = _Computation(fed, model.fixed, constants, outputs), list(model.inputs), list(fed.values())
    labels, pack = [*names, *parameters], model.pack

    def function(params: Mapping[str, Array], /, *args: Any, rng: Array = None, **kwargs: Any) -> Any:
        if missing := [name for name in parameters if name not in params]:
            raise KeyError(f"the parameters lack {missing}")
        if len(args) == 1 and isinstance(args[0], Mapping) and args[0].keys() == set(names):
            kwargs, args = {**args[0], **kwargs}, ()
        given = _leaves(args)
        if len(given) > len(names) or kwargs.keys() != set(names[len(given) :]):
            raise TypeError(f"the function takes the parameters, and then the inputs {names}")
        given += [*(kwargs[name] for name in names[len(given) :]), *(params[name] for name in parameters)]
        return pack(compute(list(map(_checked, labels, specs, given)), rng))

    vars(function)["inputs"] = names
    return function, {name: jnp.asarray(state[x]) for name, x in parameters.items()}


def _is_parameter(value: Array) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _frozen_variables(plan: Plan) -> dict[Tensor, Array]:
    """Freezing leaves a variable's reads behind. Where they have been stripped, any array of floats may be one."""
    floats = {op.outputs[0]: op.attrs["value"] for op in plan.needs if op.type == "Const"}
    floats = {x: value for x, value in floats.items() if _is_parameter(value)}
    read = [x for x in floats if any(user.name.endswith(("/read", "/ReadVariableOp")) for user in x.consumers())]
    return {x: floats[x] for x in read or (x for x in floats if x.spec.dims)}


def _leaves(args: Sequence[Any]) -> list[Any]:
    """A list of numbers is one input."""
    return jax.tree.leaves(args, lambda x: isinstance(x, list) and all(map(np.isscalar, jax.tree.leaves(x))))


def _checked(name: str, spec: Spec, value: Any) -> Array:
    array = value if isinstance(value, jax.Array) else _constant(np.asarray(value))
    dtype = jax.dtypes.canonicalize_dtype(spec.dtype.numpy)
    if not dims_.fits(spec.dims, array.shape):
        raise ValueError(f"{name} must have the shape {dims_.show(spec.dims)}, but has {array.shape}")
    if _is_parameter(array) and not jnp.issubdtype(dtype, jnp.inexact):
        raise TypeError(f"{name} takes {spec.dtype.name}, but is {array.dtype}")
    return array.astype(dtype)


def _note_obstacles(program: Program, obstacles: Obstacles, shapes_matter: bool) -> None:
    """A shape that depends on data is blamed on the step where it starts."""
    for step in needed(program):
        definition, values = step.definition, (*step.inputs, *step.outputs)
        if isinstance(region := step.region, Branching):
            for side in region.sides:
                _note_obstacles(side, obstacles, shapes_matter)
        elif isinstance(region, Looping):
            _note_obstacles(region.body, obstacles, shapes_matter)
            if shapes_matter and region.rows is None:
                if region.items or region.stacks:
                    obstacles.add_step(step, "that keeps rows or is differentiated, and whose passes depend on data")
                continue
        elif definition.name not in _DRAWS and (definition.random or not definition.compiles):
            if definition.name != "BroadcastGradientArgs" or shapes_matter:
                obstacles.add_step(step)
            continue
        elif any(spec.dtype is dtypes.string for spec in values):
            obstacles.add_step(step, "on strings")
            continue
        if shapes_matter and not step.settled and all(spec.size is not None for spec in step.inputs):
            obstacles.add_step(step, "with a shape that depends on the values of inputs")


class _Computation:
    """Some tensors of a graph as a function of others, which JAX differentiates by the graph's rules."""

    def __init__(
        self, fed: dict[Tensor, Spec], fixed: dict[Tensor, Array], state: dict[Tensor, Array], outputs: list[Tensor]
    ) -> None:
        """`state` has the values of the variables that are not `fed`."""
        self._fed, self._fixed, self._state, self._outputs = fed, fixed, state, outputs
        self._variables = {x for x in fed if x.op.type in VARIABLES}
        self._program = functools.lru_cache(64)(self._lower)
        self._gradient = functools.cache(self._differentiate)
        self._call = jax.custom_vjp(self._run)
        self._call.defvjp(self._forward, self._backward, symbolic_zeros=True)
        self._jitted = jax.jit(self._call)

    def __call__(self, arrays: list[Array], rng: Array) -> list[Array]:
        self._program(tuple(array.shape for array in arrays))  # A refusal then comes without JAX's remarks.
        results: list[Array] = self._jitted(arrays, rng)
        return results

    def _lower(self, shapes: tuple[tuple[int, ...], ...]) -> Lowered:
        specs = {x: Spec(spec.dtype, shape) for (x, spec), shape in zip(self._fed.items(), shapes, strict=True)}
        feeds = {x: spec for x, spec in specs.items() if x not in self._variables}
        made = lowered(feeds, self._fixed, self._outputs, ())
        variables = [specs.get(x) or Spec.of(self._state[x]) for x in made.variables]
        streams = made.program.feeds[len(feeds) + len(variables) :]
        program = specialize(made.program, [*feeds.values(), *variables, *streams])
        program = Program.inner([*specs.values(), *streams], program.steps, program.results[: len(self._outputs)])
        _note_obstacles(program, obstacles := Obstacles(), shapes_matter=True)
        obstacles.check("JAX")
        return made._replace(program=program)

    def _run(self, arrays: list[Array], rng: Array) -> list[Array]:
        program, _, streams, _ = self._program(tuple(array.shape for array in arrays))
        involved = program.ancestors(program.results)[1]
        drawn = [op for op, spec in zip(streams, program.feeds[len(arrays) :], strict=True) if spec in involved]
        if drawn and rng is None:
            raise ValueError(f"{drawn[0].name!r} draws random numbers, so the function needs a key as rng=")
        seeds = [_stream(jax.random.fold_in(rng, op.index)) if op in drawn else None for op in streams]
        with _our_rules():
            results, ok = _trace(program, [*arrays, *seeds])
        # Traced code cannot raise, as for an index that is out of range.
        return [y if ok is True or not _is_parameter(y) else jnp.where(ok, y, np.nan) for y in results]

    def _forward(self, arrays: list[Any], rng: Any) -> tuple[list[Array], Any]:
        values, key = [array.value for array in arrays], rng and rng.value
        # Which gradients are wanted must not be traced, so it travels in the structure.
        return self._call(values, key), (values, key, {i: None for i, array in enumerate(arrays) if array.perturbed})

    def _backward(self, kept: Any, seeds: list[Any]) -> tuple[list[Array], None]:
        arrays, rng, wanted = kept
        seeded = [not isinstance(seed, jax.custom_derivatives.SymbolicZero) for seed in seeds]
        places, gradient = self._gradient(tuple(wanted), tuple(seeded))
        found = gradient([*arrays, *itertools.compress(seeds, seeded)], rng) if gradient else []
        return list(map(dict(zip(places, found, strict=True)).get, range(len(arrays)))), None

    def _differentiate(self, wanted: tuple[int, ...], seeded: tuple[bool, ...]) -> tuple[list[int], Any]:
        """The places of the arguments that have gradients, and a computation of those from them and the seeds."""
        tensors, ys = list(self._fed), list(itertools.compress(self._outputs, seeded))
        places = [place for place in wanted if is_differentiable(tensors[place])]
        with _adding_to(self._outputs[0].graph):
            seeds = [apply("Placeholder", dtype=y.spec.dtype, shape=None) for y in ys]
            stops = [x for x in (*self._fed, *self._fixed) if x.op.inputs]
            found = backpropagate(list(zip(ys, seeds, strict=True)), [tensors[place] for place in places], stops)
            grads = {place: grad._as_tensor() for place, grad in zip(places, found, strict=True) if grad is not None}
        fed = self._fed | {seed: seed.spec for seed in seeds}
        return list(grads), grads and _Computation(fed, self._fixed, self._state, list(grads.values()))


@contextlib.contextmanager
def _adding_to(graph: Graph) -> Iterator[None]:
    """The graph may be the program's own, whose later random ops must keep their seeds."""
    finalized, version, graph.finalized = graph.finalized, graph.version, False
    outermost = graph.scopes.override(name="", control_inputs=(), block=None)
    try:
        with getattr(graph, "tracing", graph.as_default)(), outermost, graph.name_scope("converted/gradients"):
            yield
    finally:
        graph.finalized, graph.version = finalized, version


@contextlib.contextmanager
def _our_rules() -> Iterator[None]:
    """Where 64-bit types are off, they narrow as everywhere in JAX."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        yield


def _stream(key: Array) -> Array:
    """In the place of a stream's position goes a key, in an array of that shape."""
    return jax.random.bits(key, (3,), np.uint32)


def _trace(program: Program, feeds: Sequence[Array]) -> tuple[list[Array], Array]:
    """The results, and whether every guard held."""
    values, ok = dict(zip(program.feeds, feeds, strict=True)), True

    def value_of(spec: Spec) -> Array:
        if spec.value is None:
            return values[spec]
        element = repeated_element(spec)
        return _constant(spec.value) if element is None else jnp.full(spec.dims, _constant(element))

    for step in needed(program):
        definition = step.definition
        pairs = zip(definition.parameters_for(len(step.inputs)), step.inputs, strict=True)
        arguments = [p.argument(spec.value) if p.static else value_of(spec) for p, spec in pairs]
        attrs = {name: _narrowed(x) if isinstance(x, DType) else x for name, x in step.attrs.items()}
        if step.guard:
            ok &= step.guard.holds(jnp, *arguments, **step.attrs)
        outputs: Array
        if step.region:
            outputs, held = control.trace(step.region, arguments, _trace_inside)
            ok &= held if step.may_fail else True
        elif definition.random:
            draw, rest = jax.random.split(jax.random.wrap_key_data(arguments[1][:2], impl=_GENERATOR))
            outputs = _DRAWS[definition.name](draw, arguments[0], attrs["dtype"].numpy), _stream(rest)
        else:
            outputs = definition.bind(jnp, attrs)(*arguments)
        for spec, output in zip(step.outputs, outputs if step.unpacks else [outputs], strict=True):
            if output.shape != spec.dims:
                raise UnsupportedError(step.op.blame("it needs 64-bit types: turn on jax_enable_x64"))
            values[spec] = jnp.asarray(output, output.dtype)
    return list(map(value_of, program.results)), ok


def _trace_inside(program: Program, feeds: Sequence[Array]) -> tuple[list[Array], Array]:
    results, ok = _trace(program, feeds)
    return results, jnp.asarray(ok)


def _narrowed(dtype: DType) -> DType:
    return dtypes.as_dtype(jax.dtypes.canonicalize_dtype(dtype.numpy))


def _constant(value: Array) -> Array:
    narrow = value.astype(jax.dtypes.canonicalize_dtype(value.dtype))
    if value.dtype.kind in "iu" and not np.array_equal(narrow, value):
        raise OverflowError("some integers need 64 bits: turn on jax_enable_x64")
    return jnp.asarray(narrow)
