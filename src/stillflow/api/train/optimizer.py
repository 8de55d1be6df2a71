"""The base class of optimizers, with the hooks that programs' own subclasses override."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from stillflow.api import arrays, constants, framework
from stillflow.api.arguments import TensorLike
from stillflow.api.distribute.context import once_for_all_replicas, share_of
from stillflow.api.gradients import gradients
from stillflow.api.namespace import export
from stillflow.api.train.steps import constrained, label, present_gradients, summed_rows, taped_gradients, update_scope
from stillflow.api.variable_scope import get_variable_scope
from stillflow.api.variables import Variable, scoped
from stillflow.core import releases
from stillflow.core.apply import apply, convert
from stillflow.core.graph import Graph, get_default_graph, get_real_graph, graph_of, op_scope
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Tensor


def create_slot(primary: Variable | Tensor, name: str, initial_value: Any, in_variable_scope: bool = False) -> Variable:
    """A companion variable, named after the primary as TensorFlow's checkpoints name it."""
    in_variable_scope = in_variable_scope or not releases.SLOTS_FOLLOW_THE_NAME_SCOPE
    prefix = None if in_variable_scope else primary.graph.get_name_scope()
    with primary.graph.as_default(), framework.init_scope(), framework.name_scope(""), framework.colocate_with(primary):
        name = scoped(f"{label(primary)}/{name}", get_variable_scope().name if prefix is None else prefix)
        slot = Variable(
            initial_value,
            trainable=False,
            validate_shape=primary.shape.is_fully_defined(),
            # Eager mode lets names repeat, but not those of slots.
            name=get_real_graph().unique_name(name) if get_default_graph().is_eager else name,
            use_resource=isinstance(primary, Variable) and primary.is_resource,
        )
    if (place := getattr(primary, "_save_slice_info", None)) and slot.shape == primary.shape:
        slot._save_slice_info = place._replace(full_name=f"{place.full_name}/{slot.op.name[len(label(primary)) + 1 :]}")
    return slot


def home(graph: Graph) -> Graph:
    """Where the variables live that are made in this graph: a function's belong to what is around it."""
    with graph.as_default(), framework.init_scope():
        return get_default_graph()


def filled_like(primary: Variable | Tensor, value: float = 0) -> Callable[[], Tensor]:
    def make() -> Tensor:
        shape: Any = primary.shape
        if not shape.is_fully_defined():
            shape = arrays.shape(primary.initialized_value() if isinstance(primary, Variable) else primary)
        return constants.fill(shape, convert(value, primary.dtype)) if value else constants.zeros(shape, primary.dtype)

    return make


def _counter(step: Tensor) -> Any:
    """The variable of a step that was looked up by name. In a graph imported without collections there is none."""
    if not step.is_handle:
        raise TypeError(f"global_step must be a variable, and {step!r} is not one")
    return step if step.op.variable is None else step.op.variable


@export("train.Optimizer")
class Optimizer:
    """Turns gradients into updates of variables."""

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("an optimizer needs a name")
        self._use_locking = use_locking
        self._name = name
        self._slots: dict[str, dict[Variable, Variable]] = {}
        self._shared: dict[tuple[str, Any], Variable] = {}

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: TensorLike,
        global_step: Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: int | None = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: TensorLike = None,
    ) -> Any:
        """An op that takes one step down the gradient of the loss, and counts it in `global_step`."""
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: TensorLike,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: int | None = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: TensorLike = None,
    ) -> list[tuple[Any, Variable]]:
        """(gradient, variable) for the given variables, or all trainable ones. A gradient may be None."""
        if gate_gradients not in (self.GATE_NONE, self.GATE_OP, self.GATE_GRAPH):
            raise ValueError(f"gate_gradients must be GATE_NONE, GATE_OP or GATE_GRAPH, not {gate_gradients!r}")
        if callable(loss):
            return list(zip(*taped_gradients(loss, var_list, grad_loss), strict=True))
        if graph_of([loss]).is_eager:
            raise RuntimeError("in eager mode the loss must be a function without arguments, not a tensor")
        loss = convert(loss)
        if not loss.dtype.is_floating:
            raise ValueError(f"the loss {loss.name!r} is {loss.dtype.name}, and must be a float tensor")
        if var_list is None:
            var_list = loss.graph.get_collection(framework.GraphKeys.TRAINABLE_VARIABLES)
        variables = framework.flatten(var_list)
        if not variables:
            raise ValueError("No variables to optimize.")
        return list(zip(gradients(share_of(loss), variables, grad_loss), variables, strict=True))

    @once_for_all_replicas
    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Any:
        """An op that applies the gradients, and then adds 1 to `global_step`."""
        grads, variables = present_gradients(grads_and_vars)
        counter = _counter(global_step) if isinstance(global_step, Tensor) else global_step
        graph = graph_of(variables)
        if graph.is_eager:
            self._step_eagerly(variables, grads)
            if counter is not None:
                counter.assign_add(1, read_value=False)
            return None
        with graph.as_default():
            with framework.init_scope():
                self._create_slots(variables)
            with op_scope(name, self._name) as scope:
                self._prepare()
                done = self._step(variables, grads, scope if counter is None else "update")
                if counter is not None:
                    with graph.control_dependencies([done]):
                        if isinstance(counter, Tensor):
                            done = apply("AssignAdd", counter, 1, name=scope)
                        else:
                            done = counter.assign_add(1, name=scope, read_value=False)
        op = done.op if isinstance(done, Tensor) else done
        if not graph.is_function:
            graph.add_to_collection(framework.GraphKeys.TRAIN_OP, op)
        return op

    def _step_eagerly(self, variables: list[Variable], grads: list[Any]) -> None:
        self._create_slots(variables)
        self._prepare()
        self._step(variables, grads, self._name)

    def _step(self, variables: Sequence[Variable], grads: Sequence[Any], scope: str) -> Any:
        return self._finish([self._update(*pair) for pair in zip(grads, variables, strict=True)], scope)

    def _update(self, grad: Tensor | IndexedSlices, variable: Variable) -> Any:
        with update_scope(variable):
            if not isinstance(grad, IndexedSlices):
                hook = getattr(self, "_resource_apply_dense", None) if variable.is_resource else None
                return constrained(variable, (hook or self._apply_dense)(grad, variable))
            if variable.is_resource and hasattr(self, "_resource_apply_sparse_duplicate_indices"):
                return self._resource_apply_sparse_duplicate_indices(grad.values, variable, grad.indices)
            if variable.is_resource and hasattr(self, "_resource_apply_sparse"):
                grad = summed_rows(grad)
                return self._resource_apply_sparse(grad.values, variable, grad.indices)
            return self._apply_sparse_duplicate_indices(grad, variable)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The optimizer's state of this name for a variable, such as its momentum."""
        return self._slots.get(name, {}).get(var)

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """All of the optimizer's own variables in the default graph, by name."""
        owned = [*self._shared.values(), *(slot for slots in self._slots.values() for slot in slots.values())]
        return sorted((v for v in owned if v.graph is graph_of(())), key=lambda variable: variable.name)

    def _create_slots(self, var_list: list[Variable]) -> None:
        """Makes the optimizer's state for these variables."""

    def _prepare(self) -> None:
        """Makes the tensors that all updates share."""

    def _apply_dense(self, grad: Tensor, var: Variable) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _apply_dense")

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define _apply_sparse")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Any:
        """Sums the rows that share an index, for `_apply_sparse`."""
        return self._apply_sparse(grad if releases.REPEATED_ROWS_UPDATE_SEPARATELY else summed_rows(grad), var)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return framework.group(*update_ops, name=name_scope)

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        slots = self._slots.setdefault(slot_name, {})
        if var not in slots:
            slots[var] = create_slot(var, op_name, val)
        return slots[var]

    def _get_or_make_slot_with_initializer(
        self, var: Variable, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Variable:
        return self._get_or_make_slot(var, lambda: initializer(shape, dtype=dtype), slot_name, op_name)

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._get_or_make_slot(var, filled_like(var), slot_name, op_name)

    def _create_non_slot_variable(self, initial_value: TensorLike, name: str, colocate_with: Variable) -> Variable:
        key = name, home(colocate_with.graph)
        if key not in self._shared:
            self._shared[key] = Variable(
                initial_value, trainable=False, name=name, use_resource=colocate_with.is_resource
            )
        return self._shared[key]

    def _get_non_slot_variable(self, name: str, graph: Any = None) -> Variable | None:
        return self._shared.get((name, home(graph or get_default_graph())))

    @staticmethod
    def _call_if_callable(param: Any) -> Any:
        return param() if callable(param) else param
