"""Makes the estimators' classes from lists of their parameters, which differ in order more than in meaning."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from stillflow.api import nn
from stillflow.api.canned_estimator.parts import Baseline, Front, Linear, Network, Part
from stillflow.api.namespace import named

Arguments = Mapping[str, Any]

_REQUIRED = ("head", "hidden_units", "feature_columns")
_DEFAULTS = {
    "n_classes": 2,
    "label_dimension": 1,
    **dict.fromkeys(["activation_fn", "dnn_activation_fn"], nn.relu),
    **dict.fromkeys(["sparse_combiner", "linear_sparse_combiner"], "sum"),
    **dict.fromkeys(["batch_norm", "enable_centered_bias", "fix_global_step_increment_bug"], False),
    **dict.fromkeys(["_joint_weight", "_joint_weights", "_joint_linear_weights"], False),
}
_BODIES = {
    "Linear": "a weighted sum of the feature columns",
    "DNN": "dense layers over the feature columns",
    "DNNLinearCombined": "a weighted sum of some columns, plus dense layers over others",
    "Baseline": "a bias alone, whatever the features are",
}
_TASKS = {"Classifier": "Predicts a class", "Regressor": "Predicts numbers", "Estimator": "Serves a given head"}


def estimator_class(
    body: str,
    task: str,
    bases: tuple[type, ...],
    parameters: str,
    defaults: Arguments,
    start: Callable[..., None],
    *paths: str,
) -> Any:
    """`start(self, arguments)` initializes an instance."""
    defaults = _DEFAULTS | dict(defaults)
    empty, kind = inspect.Parameter.empty, inspect.Parameter.POSITIONAL_OR_KEYWORD
    form = inspect.Signature(
        [
            inspect.Parameter(name, kind, default=defaults.get(name, empty if name in ("self", *_REQUIRED) else None))
            for name in ["self", *parameters.split()]
        ]
    )

    def initialize(*args: Any, **kwargs: Any) -> None:
        try:
            given = form.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{body}{task}(): {error}") from None
        given.apply_defaults()
        start(args[0], given.arguments)

    vars(initialize)["__signature__"] = form
    return named(type(body + task, bases, {"__init__": initialize}), f"{_TASKS[task]} with {_BODIES[body]}.", *paths)


def parts_of(body: str, front: Front, given: Arguments) -> list[Part]:
    """The parts that a constructor's arguments describe. A combined model's have prefixes."""

    def get(part: str, name: str) -> Any:
        return given.get(f"{part}_{name}", given.get(name))

    if body == "Baseline":
        return [Baseline(front, given["optimizer"])]
    parts: list[Part] = []
    if "DNN" in body and (columns := list(get("dnn", "feature_columns") or ())):
        layers = [
            get("dnn", name)
            for name in (
                "hidden_units",
                "activation_fn",
                "dropout",
                "input_layer_partitioner",
                "batch_norm",
                "embedding_lr_multipliers",
            )
        ]
        if layers[0] is None or (body != "DNN" and not layers[0]):
            raise ValueError("a network over feature columns needs its hidden units")
        parts.append(Network(front, get("dnn", "optimizer") or "Adagrad", columns, *layers))
    if "Linear" in body and (columns := list(get("linear", "feature_columns") or ())):
        is_joint = any(value for name, value in given.items() if name.startswith("_joint"))
        options = get("linear", "sparse_combiner") or "sum", given.get("partitioner"), is_joint
        parts.append(Linear(front, get("linear", "optimizer"), columns, *options))
    if not parts:
        raise ValueError("the model needs at least one feature column")
    return parts
