"""The model function of every ready-made estimator: the sum of its parts' logits under a head."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stillflow.api import clipping, framework, initializers, math, namespace
from stillflow.api.canned_estimator.parts import LEARN, V2, Baseline, Linear, Network, Part, summarize
from stillflow.api.distribute.context import share_of
from stillflow.api.estimator import calling
from stillflow.api.train import optimizers
from stillflow.api.train.global_step import get_or_create_global_step
from stillflow.api.variable_scope import get_variable, variable_scope
from stillflow.api.variables import trainable_variables
from stillflow.core import releases
from stillflow.core.indexed_slices import IndexedSlices
from stillflow.core.tensor import Tensor


def _optimizer(given: Any, rate: Any, front: Any) -> Any:
    """An optimizer for one graph, from an optimizer, a function that makes one, or a name."""
    if isinstance(given, str):
        if front is LEARN and given == "Momentum":
            return optimizers.MomentumOptimizer(rate, 0.9)
        if given not in optimizers.BY_NAME:
            raise ValueError(f"the optimizer's name must be one of {list(optimizers.BY_NAME)}, not {given!r}")
        if front is not V2:
            return optimizers.BY_NAME[given](rate)
        kind = getattr(namespace.module("compat.v2.keras.optimizers"), given.replace("Prop", "prop"))
        return kind() if rate is None else kind(rate)
    if callable(given):
        given = given(rate) if front is LEARN and _takes_the_rate(given) else given()
    elif hasattr(given, "get_config"):  # A Keras optimizer belongs to the first graph that uses it.
        given = type(given).from_config(given.get_config())
    if not hasattr(given, "apply_gradients") and not hasattr(given, "get_train_step"):
        raise ValueError(f"expected an optimizer, a function that makes one, or a name, but got {given!r}")
    return given


def _takes_the_rate(function: Any) -> bool:
    return any(parameter.default is parameter.empty for parameter in calling.declared(function).values())


class Model(NamedTuple):
    parts: Sequence[Part]
    head: Any
    is_combined: bool = False
    """It is a wide and deep model, even if one side has no columns."""
    clip_norm: float | None = None
    counts_each_part: bool = False
    """A step of training adds one to the global step for each part, as contrib.learn's combined models do."""

    @property
    def _is_early_regressor(self) -> bool:
        """The first releases' combined one has no partitioner or variables for its rates, and counts a step once."""
        regresses = getattr(self.head, "loss_type", None) == "squared_loss"
        return self.is_combined and regresses and not releases.LEARN_COMBINES_IN_A_MODEL_FN

    def __call__(self, features: Any, labels: Any, mode: str) -> Any:
        front, is_alone = self.parts[0].front, len(self.parts) == 1
        if not isinstance(features, Mapping):
            if front is not LEARN:
                raise ValueError(f"the features must be a dictionary of tensors, not {features!r}")
            features = {"": features}
        logits, scopes = [], []
        for part in self.parts:
            with variable_scope(
                part.name,
                partitioner=None if self._is_early_regressor else part.partitioner(),
                auxiliary_name_scope=front is not V2,
            ) as scope:
                logits.append(part.logits(features, self.head.logits_dimension, mode))
                if isinstance(part, Linear) and self.is_combined:
                    summarize(logits[-1], part.name)
            scopes.append(scope)
        with contextlib.ExitStack() as stack:
            # Where the optimizers' variables are made decides their names.
            stays = not self.is_combined and not isinstance(self.parts[0], Baseline)
            if stays and (front is not LEARN or releases.LEARN_HEADS_HAVE_SCOPES):
                stack.enter_context(variable_scope(scopes[0], auxiliary_name_scope=False))
                stack.enter_context(framework.name_scope(f"{scopes[0].name}/"))
            create = (
                self.head.create_model_fn_ops
                if hasattr(self.head, "create_model_fn_ops")
                else self.head.create_estimator_spec
            )
            return create(
                features=features,
                mode=mode,
                labels=labels,
                logits=logits[0] if is_alone else math.add(*logits),
                train_op_fn=lambda loss: self._train_op(loss, features, labels),
            )

    def _train_op(self, loss: Tensor, features: Any, labels: Any) -> Any:
        global_step = get_or_create_global_step()
        counts = len(self.parts) == 1 or (self.counts_each_part and not self._is_early_regressor)
        steps, counted = [], False
        for part in self.parts:
            with contextlib.ExitStack() as stack:
                rate: Any = part.rate(not self.is_combined)
                keeps_its_rate = part.front is LEARN and (self.is_combined or isinstance(part, Network))
                if keeps_its_rate and not self._is_early_regressor:
                    stack.enter_context(variable_scope(part.name))
                    rate = get_variable("learning_rate", [], initializer=initializers.Constant(rate), trainable=False)
                    if releases.SLOTS_FOLLOW_THE_NAME_SCOPE:
                        stack.enter_context(framework.name_scope("linear_1/" if isinstance(part, Linear) else "dnn/"))
                optimizer = _optimizer(part.optimizer or "Ftrl", rate, part.front)
                if hasattr(optimizer, "get_train_step"):
                    return self._solver_step(optimizer, features, labels, global_step)
                variables = trainable_variables(f"{part.name}/")
                if not hasattr(optimizer, "get_updates"):
                    pairs = self._adjusted(part, optimizer.compute_gradients(loss, var_list=variables))
                    steps.append(optimizer.apply_gradients(pairs, global_step=global_step if counts else None))
                    counted = counted or counts
                    continue
                if not counted:
                    optimizer.iterations, counted = global_step, True
                with framework.name_scope("training/"):
                    steps += optimizer.get_updates(share_of(loss, reports_mean=False), variables)
        with framework.control_dependencies(steps):
            return framework.no_op() if counted else global_step.assign_add(1, read_value=False)

    def _solver_step(self, optimizer: Any, features: Any, labels: Any, global_step: Any) -> Any:
        """Dual coordinate ascent, which works from the examples and not from gradients."""
        part = self.parts[0]
        if not isinstance(part, Linear) or self.is_combined or self.head.logits_dimension != 1:
            raise ValueError("SDCAOptimizer trains linear models with one output, and no others")
        if part.is_joint or self.head.is_centred:
            raise ValueError("SDCAOptimizer trains neither joint weights nor a centred bias")
        return optimizer.get_train_step(
            part.variables, self.head.weight_column_name, self.head.loss_type, features, labels, global_step
        )[1]

    def _adjusted(self, part: Part, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        grads, variables = map(list, zip(*pairs, strict=True))
        for scope, factor in part.multipliers().items():
            if not (places := [place for place, variable in enumerate(variables) if variable.name.startswith(scope)]):
                raise ValueError(f"embedding_lr_multipliers has a column with no variables in {scope}")
            for place in places:
                grad = grads[place]
                grads[place] = (
                    grad.with_values(grad.values * factor) if isinstance(grad, IndexedSlices) else grad * factor
                )
        if self.clip_norm:
            grads, _ = clipping.clip_by_global_norm(grads, self.clip_norm)
        return list(zip(grads, variables, strict=True))
