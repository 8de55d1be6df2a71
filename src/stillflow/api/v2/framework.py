"""2.0's forms of variables, scopes, seeds and symbolic derivatives."""

from contextlib import AbstractContextManager
from typing import Any

from stillflow.api import framework, gradients, random, variables
from stillflow.api.arguments import TensorLike
from stillflow.api.namespace import export, publish
from stillflow.core.graph import get_default_graph
from stillflow.core.tensor import Tensor

publish(random.set_random_seed, "compat.v2.random.set_seed")


class _AnyVariable(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, variables.Variable) if cls is Variable else super().__instancecheck__(instance)


@export("compat.v2.Variable")
class Variable(variables.Variable, metaclass=_AnyVariable):
    """A resource variable. Every other variable counts as an instance too."""

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: Any = None,
        synchronization: Any = variables.VariableSynchronization.AUTO,
        aggregation: Any = variables.VariableAggregation.NONE,
        shape: Any = None,
    ) -> None:
        super().__init__(
            initial_value,
            trainable,
            validate_shape=validate_shape,
            caching_device=caching_device,
            name=name,
            variable_def=variable_def,
            dtype=dtype,
            import_scope=import_scope,
            constraint=constraint,
            use_resource=True,
            synchronization=synchronization,
            aggregation=aggregation,
            shape=shape,
        )


@export("compat.v2.name_scope")
class name_scope:
    """Prefixes the names of new ops and variables. It can be entered many times."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"the name of a scope must be a string, not {name!r}")
        self.name = name
        self._entered: list[AbstractContextManager[str]] = []

    def __enter__(self) -> str:
        scope = get_default_graph().name_scope(self.name)
        prefix = scope.__enter__()
        self._entered.append(scope)
        return prefix

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(*error)


@export("compat.v2.device")
def device(device_name: str | None) -> AbstractContextManager[None]:
    """Labels new ops with a device. The runtime still chooses where they run."""
    if callable(device_name):
        raise RuntimeError("in TensorFlow 2.0, tf.device takes a name and not a function")
    return framework.device(device_name)


@export("compat.v2.tuple")
def gate(tensors: Any, control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """The same values, each available only once all of them are."""
    return framework.gate(tensors, name, control_inputs)


@export("compat.v2.gradients")
def gradients_(
    ys: Any,
    xs: Any,
    grad_ys: TensorLike = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = gradients.UnconnectedGradients.NONE,
) -> list[Any]:
    """In a graph or a `tf.function`, the gradient of the sum of `ys` for each of `xs`."""
    return gradients.gradients(
        ys, xs, grad_ys, name, True, gate_gradients, aggregation_method, stop_gradients, unconnected_gradients
    )


@export("compat.v2.hessians")
def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: int | None = None, name: str = "hessians"
) -> list[Tensor]:
    """In a graph or a `tf.function`, the second derivatives of the sum of `ys` for each of `xs`."""
    return gradients.hessians(ys, xs, name, True, gate_gradients, aggregation_method)
