"""`TPUEstimator` without a TPU: the model runs here, as one shard that takes the whole batch."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from stillflow.api import contrib_summary, framework
from stillflow.api.arguments import TensorLike, refuse
from stillflow.api.arrays import identity
from stillflow.api.estimator.estimator import Estimator
from stillflow.api.estimator.run_config import RunConfig
from stillflow.api.estimator.spec import EstimatorSpec, ModeKeys
from stillflow.api.namespace import export
from stillflow.api.train.session_run_hook import SessionRunArgs, SessionRunHook
from stillflow.api.train.wrapped_optimizers import WrappedOptimizer


def _paths(module: str, name: str) -> tuple[str, ...]:
    return f"contrib.tpu.{name}", f"estimator.tpu.{name}", f"contrib.tpu.python.tpu.{module}.{name}"


@export(*_paths("tpu_config", "InputPipelineConfig"))
class InputPipelineConfig:
    """The ways to share input among shards. With one shard they are all the same."""

    PER_SHARD_V1, PER_HOST_V1, PER_HOST_V2, BROADCAST, SLICED = range(1, 6)


@export(*_paths("tpu_config", "TPUConfig"))
class TPUConfig(NamedTuple):
    """How a TPU would be used. As in TensorFlow, none of this applies without one."""

    iterations_per_loop: Any = 2
    num_shards: int | None = None
    num_cores_per_replica: int | None = None
    per_host_input_for_training: Any = True
    tpu_job_name: str | None = None
    initial_infeed_sleep_secs: float | None = None
    input_partition_dims: Any = None
    eval_training_input_configuration: int = InputPipelineConfig.PER_HOST_V1
    experimental_host_call_every_n_steps: int = 1


@export(*_paths("tpu_config", "RunConfig"))
class TPURunConfig(RunConfig):
    """`RunConfig`, with a `TPUConfig`."""

    cluster = None

    def __init__(
        self,
        tpu_config: Any = None,
        evaluation_master: Any = None,
        master: Any = None,
        cluster: Any = None,
        **kwargs: Any,
    ) -> None:
        refuse(evaluation_master=evaluation_master or None, master=master or None, cluster=cluster)
        super().__init__(**kwargs)
        self.tpu_config = tpu_config or TPUConfig()


def _called(call: Any) -> Any:
    if not (isinstance(call, list | tuple) and len(call) == 2 and callable(call[0])):
        raise ValueError(f"eval_metrics and host_call must each be a function and its arguments, not {call!r}")
    function, arguments = call
    return function(**arguments) if isinstance(arguments, Mapping) else function(*arguments)


class _HostCall(SessionRunHook):
    def __init__(self, fetches: Any) -> None:
        self._request = SessionRunArgs(fetches)

    def begin(self) -> None:
        self._start = framework.group(contrib_summary.summary_writer_initializer_op())

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self._start)

    def before_run(self, run_context: Any) -> SessionRunArgs:
        return self._request


@export(*_paths("tpu_estimator", "TPUEstimatorSpec"))
class TPUEstimatorSpec(NamedTuple):
    """`EstimatorSpec`, with functions that build the metrics, the scaffold and what runs beside each step."""

    mode: str
    predictions: Any = None
    loss: Any = None
    train_op: Any = None
    eval_metrics: Any = None
    export_outputs: Any = None
    scaffold_fn: Any = None
    host_call: Any = None
    training_hooks: Any = None
    evaluation_hooks: Any = None
    prediction_hooks: Any = None

    def as_estimator_spec(self) -> EstimatorSpec:
        """Calls those functions."""
        metrics = self.eval_metrics and _called(self.eval_metrics)
        beside = [_HostCall(_called(self.host_call))] if self.host_call else []
        training, *others = ([*(hooks or ()), *beside] for hooks in self[-3:])
        scaffold = self.scaffold_fn and self.scaffold_fn()
        return EstimatorSpec(*self[:4], metrics, self.export_outputs, None, training, scaffold, *others)


@export(*_paths("tpu_estimator", "TPUEstimator"))
class TPUEstimator(Estimator):
    """An estimator that tells its functions each mode's batch size, as `params["batch_size"]`."""

    def __init__(
        self,
        model_fn: Any = None,
        model_dir: Any = None,
        config: Any = None,
        params: Any = None,
        use_tpu: bool = True,  # Like the three other switches, it changes nothing where there is no TPU.
        train_batch_size: int | None = None,
        eval_batch_size: int | None = None,
        predict_batch_size: int | None = None,
        batch_axis: Any = None,
        eval_on_tpu: bool = True,
        export_to_tpu: bool = True,
        export_to_cpu: bool = True,
        warm_start_from: Any = None,
        embedding_config_spec: Any = None,
        export_saved_model_api_version: Any = None,
    ) -> None:
        refuse(embedding_config_spec=embedding_config_spec, export_to_cpu=None if export_to_cpu else False)
        if not isinstance(config, TPURunConfig):
            raise ValueError(f"config must be a tpu.RunConfig, not {config!r}")
        if isinstance(params, Mapping) and "batch_size" in params:
            raise ValueError("params cannot hold a batch_size: give train_batch_size and the others")
        super().__init__(model_fn, model_dir, config, params, warm_start_from)
        modes = ModeKeys.TRAIN, ModeKeys.EVAL, ModeKeys.PREDICT
        self._batch_sizes = dict(zip(modes, (train_batch_size, eval_batch_size, predict_batch_size), strict=True))

    def _params_for(self, mode: str) -> Any:
        params, size = self.params, self._batch_sizes[mode]
        put: Any = operator.setitem if isinstance(params, Mapping) else setattr
        put(params, "use_tpu", False)
        if size is not None:
            put(params, "batch_size", size)
        return params

    def _as_estimator_spec(self, spec: Any) -> Any:
        return spec.as_estimator_spec() if isinstance(spec, TPUEstimatorSpec) else spec


@export("tpu.CrossShardOptimizer", "contrib.tpu.CrossShardOptimizer")
class CrossShardOptimizer(WrappedOptimizer):
    """Combines the gradients of all shards. Of one shard's, the sum and the mean are those gradients."""

    def __init__(
        self,
        opt: Any,
        reduction: str = "weighted_mean",
        name: str = "CrossShardOptimizer",
        group_assignment: Any = None,
    ) -> None:
        refuse(group_assignment=group_assignment)
        if reduction not in ("weighted_mean", "weighted_sum"):
            raise ValueError(f"reduction must be Reduction.MEAN or Reduction.SUM, not {reduction!r}")
        super().__init__(opt, name)


@export("tpu.cross_replica_sum", "contrib.tpu.cross_replica_sum")
def cross_replica_sum(x: TensorLike, group_assignment: Any = None, name: str | None = None) -> Any:
    """The sum over all shards, of which there is one."""
    refuse(group_assignment=group_assignment)
    return identity(x, name)
