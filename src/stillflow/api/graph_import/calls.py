"""Calls of functions, and the branches and loops that are made of functions. All are built in place."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stillflow.api import math
from stillflow.api.graph_import.library import Library
from stillflow.api.graph_import.nodes import Node
from stillflow.core import dtypes
from stillflow.core.apply import apply, convert
from stillflow.core.tensor import Operation, Tensor
from stillflow.ops.common import or_zeros
from stillflow.ops.control import NO_LIMIT, Conditional, Loop, variable_behind

if TYPE_CHECKING:
    from stillflow.api.graph_import.builder import Builder


def build_call(builder: "Builder", node: Node, name: str) -> Any:
    """The last of each list of results is only a token, for the function's effects."""
    # As ops of their own, the arguments take on the node's control inputs.
    inputs = [builder.identity(builder.value(edge)) for edge in node.inputs]
    functions, kind = builder.layout.library.callees(node.message), node.type.removeprefix("Stateless")
    with builder.graph.scopes.override(control_inputs=()):
        if kind == "While":
            *results, done = _loop(builder, node, inputs, *functions)
        elif kind == "If":
            *results, done = _choice(builder, [_truth(inputs[0])], functions, inputs[1:])
        elif kind == "Case":
            tests = [math.equal(inputs[0], number) for number in range(len(functions) - 1)]
            *results, done = _choice(builder, tests, functions, inputs[1:])
        else:
            *results, done = builder.call(functions[0], inputs)
            if functions[0] in builder.layout.library.gradients:
                results = _with_stated_gradient(builder.layout.library, functions[0], inputs, results)
    with builder.graph.control_dependencies([done]):
        return apply("IdentityN" if results else "NoOp", *results, name=name)


def _with_stated_gradient(library: Library, function: str, inputs: list[Tensor], results: list[Tensor]) -> Any:
    """The gradient's function is imported only when it is needed, since it may have ops that we lack."""
    message, name, count = library.graph_def.library, library.gradients[function], len(results)

    def gradient(op: Operation, *grads: Any) -> list[Any]:
        from stillflow.api.graph_import.graph_def import import_call

        return [None] * count + import_call(message, name, [*op.inputs[count:], *or_zeros(op, grads)])

    return apply("_CustomGradient", *results, *inputs, count=count, gradient=gradient)


def _truth(x: Tensor) -> Any:
    x.spec.scalar("the condition")
    return math.cast(x, dtypes.bool_)


def _choice(builder: "Builder", tests: list[Tensor], functions: Sequence[str], inputs: list[Tensor]) -> list[Tensor]:
    """The function of the first test that holds, or else the last one."""
    if len(functions) != len(tests) + 1 or len(functions) > 100:
        raise ValueError(f"it has {len(functions)} branches")
    if not tests:
        # Aliases of its own keep a branch's reads of variables inside it.
        return builder.call(functions[0], list(map(builder.identity, inputs)))
    conditional, branches = Conditional(tests[0]), []
    for block, rest in zip(conditional.blocks, (([], functions[:1]), (tests[1:], functions[1:])), strict=True):
        with conditional.inside(block):
            branches.append(_choice(builder, *rest, inputs))
    _check_alike(*branches)
    outputs = conditional.finish(*branches)
    return [*outputs[:-1], builder.identity(outputs[-1])]


def _check_alike(first: list[Tensor], second: list[Tensor]) -> None:
    if [x.spec.dtype for x in first] != [x.spec.dtype for x in second]:
        raise ValueError("the results of its functions do not fit in number or dtypes")


def _loop(builder: "Builder", node: Node, inputs: list[Tensor], condition: str, body: str) -> list[Tensor]:
    """Variables go through the loop as they are, and so does whatever the body only hands on."""
    loop, inputs = Loop(NO_LIMIT, conditional=True), [*inputs, convert(True)]
    steady = builder.layout.function(body).handed_on
    carried = [i for i, x in enumerate(inputs) if x.dtype is not dtypes.resource and i not in steady]
    for i in carried:
        loop.carry(inputs[i], builder.invariant((node, i), inputs[i]))
    merged = functools.partial(_merged, inputs, carried)
    with loop.inside(loop.condition):
        verdict, done = builder.call(condition, merged(loop.tested)[:-1])
        with builder.graph.control_dependencies([done]):
            loop.verdict = builder.identity(_truth(verdict))
    with loop.inside(loop.body):
        results = builder.call(body, merged(loop.carried)[:-1])
    _check_alike(inputs, results)
    handles = [i for i, x in enumerate(inputs) if x.dtype is dtypes.resource]
    if any(variable_behind(inputs[i]) is not variable_behind(results[i]) for i in handles):
        raise ValueError("its body exchanges variables")
    for i, parameter in zip(carried, loop.carried, strict=True):
        builder.check_invariant((node, i), parameter.spec.dims, results[i].spec.dims)
    *finals, done = merged(loop.finish([results[i] for i in carried])[0])
    # As an output, a variable would be read, though it may have no value.
    return [*(convert(0) if x.dtype is dtypes.resource else x for x in finals), builder.identity(done)]


def _merged(inputs: list[Tensor], positions: list[int], values: list[Tensor]) -> list[Tensor]:
    replaced = dict(zip(positions, values, strict=True))
    return [replaced.get(position, x) for position, x in enumerate(inputs)]
