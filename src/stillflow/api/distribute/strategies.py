"""The strategies. Variables have one copy, and compiled steps are shared between the strategy's devices."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

from stillflow.api import arrays, framework, math, nest
from stillflow.api.arguments import USE_HOROVOD, as_list, either, refuse
from stillflow.api.data.dataset import Dataset
from stillflow.api.distribute import inputs
from stillflow.api.distribute.context import here
from stillflow.api.distribute.cross_device_ops import CollectiveCommunication, CrossDeviceOps
from stillflow.api.distribute.inputs import DistributedDataset, DistributedIterator, InputContext
from stillflow.api.distribute.replicas import ReplicaContext, Team, within
from stillflow.api.distribute.values import PerReplica, ReduceOp, grouped, reduced
from stillflow.api.namespace import export, named, publish
from stillflow.api.reductions import reduce_sum
from stillflow.api.unsupported import unsupported
from stillflow.core import devices as devices_
from stillflow.core.errors import UnsupportedError
from stillflow.core.graph import get_default_graph
from stillflow.runtime.placement import Placement, settings


@export("distribute.InputReplicationMode")
class InputReplicationMode(enum.Enum):
    """An input function is called once in each process."""

    PER_WORKER = "PER_WORKER"


@export("distribute.StrategyExtended", "contrib.distribute.DistributionStrategyExtended")
class StrategyExtended:
    """The calls with which libraries build on a strategy."""

    worker_devices: tuple[str, ...] = (f"{devices_.LOCAL}/device:CPU:0",)
    experimental_between_graph = experimental_require_static_shapes = False
    experimental_should_init = should_checkpoint = should_save_summary = True

    def __init__(self, container_strategy: Any) -> None:
        self._strategy = container_strategy

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return self.worker_devices

    def call_for_each_replica(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        return self._strategy.experimental_run_v2(fn, args, kwargs)

    def reduce_to(self, reduce_op: Any, value: Any, destinations: Any) -> Any:
        """The result is there for every device."""
        return reduced(reduce_op, value, len(self.worker_devices))

    def batch_reduce_to(self, reduce_op: Any, value_destination_pairs: Any) -> list[Any]:
        return [self.reduce_to(reduce_op, *pair) for pair in value_destination_pairs]

    def update(self, var: Any, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, group: bool = True) -> Any:
        result = fn(var, *args, **kwargs or {})
        return result if group else nest.map_structure(lambda part: (part,), result)

    def read_var(self, v: Any) -> Any:
        return arrays.identity(v)

    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        return framework.colocate_with(colocate_with_variable)

    def variable_created_in_scope(self, v: Any) -> bool:
        return (v.strategy or _DEFAULT) is self._strategy


@export("distribute.Strategy", "contrib.distribute.DistributionStrategy")
class Strategy:
    """Runs a function once for each replica, on that one's part of the input."""

    splits_batches = True
    """Otherwise each replica takes a whole batch."""

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended, self._pads = extended, get_default_graph().is_eager

    def _start(self, devices: Sequence[Any]) -> None:
        Strategy.__init__(self, StrategyExtended(self))
        usual = devices_.parse(StrategyExtended.worker_devices[0])
        names = tuple(devices_.show(usual | devices_.parse(getattr(x, "name", devices_.name_of(x)))) for x in devices)
        if len(set(names)) < len(names):
            raise AssertionError(f"a strategy takes each device once, and not {list(devices)}")
        self.extended.worker_devices = names

    @property
    def num_replicas_in_sync(self) -> int:
        return len(self.extended.worker_devices)

    def scope(self) -> within:
        """Variables that are made here belong to all replicas."""
        if here.strategy not in (None, self):
            raise RuntimeError("the scope of one strategy cannot be entered within that of another")
        self._require_all_replicas("scope")
        self.take_devices()
        return within(None if self is _DEFAULT else self)

    def take_devices(self) -> None:
        """Has the steps that are compiled from now on run on its devices."""
        if self is not _DEFAULT:
            settings.strategy = self.extended.worker_devices

    def serve_keras(self) -> None:
        """Keras builds one step for the whole batch, which the devices then share."""
        if not self.splits_batches and self.num_replicas_in_sync > 1:
            raise UnsupportedError("Keras cannot give each replica a whole batch; use tf.distribute.MirroredStrategy")
        self.take_devices()

    def _require_all_replicas(self, name: str) -> None:
        if here.context is not None and self is not _DEFAULT:
            raise RuntimeError(f"strategy.{name} is for all replicas, and cannot be called by one; use merge_call")

    def experimental_run_v2(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Calls the function for each replica, with its part of the arguments."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or a tuple, not {args!r}")
        if get_default_graph().is_function:
            from stillflow.api.autograph.conversion import convert

            fn = convert(fn)
        with self.scope():
            if self.num_replicas_in_sync > 1:
                return grouped(Team(self).run(fn, args, kwargs or {}))
            with within(here.strategy, ReplicaContext(self, 0)):
                return fn(*args, **kwargs or {})

    def experimental_run(self, fn: Callable[..., Any], input_iterator: Any = None) -> Any:
        return self.experimental_run_v2(fn, () if input_iterator is None else (input_iterator.get_next(),))

    def reduce(self, reduce_op: Any, value: Any, axis: Any = None) -> Any:
        """The sum or mean over the replicas, and with `axis` over that axis of their values too."""
        self._require_all_replicas("reduce")
        if axis is None:
            return reduced(reduce_op, value, self.num_replicas_in_sync)
        parts = value.values if isinstance(value, PerReplica) else [value] * self.num_replicas_in_sync
        total = math.add_n([reduce_sum(part, axis) for part in parts])
        if ReduceOp(reduce_op) is ReduceOp.SUM:
            return total
        if not isinstance(axis, int):
            raise TypeError(f"the axis of a mean must be an integer, not {axis!r}")
        return total / math.cast(math.add_n([arrays.shape(part)[axis] for part in parts]), total.dtype)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value of each replica, or else the one that they share."""
        if isinstance(value, PerReplica):
            return value.values
        return (value,) * (self.num_replicas_in_sync if getattr(value, "strategy", None) is self else 1)

    unwrap = experimental_local_results

    def group(self, value: Any, name: str | None = None) -> Any:
        """One op for those of all replicas."""
        return framework.group(*map(self.experimental_local_results, nest.flatten(value)), name=name)

    def one_batch_each(self, dataset: Dataset) -> DistributedDataset:
        return DistributedDataset(dataset, self.num_replicas_in_sync, self._pads)

    def experimental_distribute_dataset(self, dataset: Dataset) -> Any:
        """A dataset whose batches are split between the replicas."""
        return dataset if self is _DEFAULT else self.one_batch_each(inputs.split(dataset, self.num_replicas_in_sync))

    def experimental_distribute_datasets_from_function(self, dataset_fn: Callable[[InputContext], Dataset]) -> Any:
        """A dataset in which each replica takes a batch of its own."""
        dataset = dataset_fn(InputContext(num_replicas_in_sync=self.num_replicas_in_sync))
        return dataset if self is _DEFAULT else self.one_batch_each(dataset)

    def experimental_make_numpy_dataset(self, numpy_input: Any, session: Any = None) -> Dataset:
        """The rows of the arrays. They are constants here, so the session has nothing to load."""
        return Dataset.from_tensor_slices(numpy_input)

    def make_dataset_iterator(self, dataset: Dataset) -> DistributedIterator:
        count = self.num_replicas_in_sync if self.splits_batches else 1
        return self.one_batch_each(inputs.split(dataset, count)).started_as_needed()

    def make_input_fn_iterator(
        self, input_fn: Callable[[InputContext], Dataset], replication_mode: Any = InputReplicationMode.PER_WORKER
    ) -> DistributedIterator:
        InputReplicationMode(replication_mode)
        return self.one_batch_each(input_fn(InputContext(1, 0, self.num_replicas_in_sync))).started_as_needed()


_DEFAULT = Strategy.__new__(Strategy)
_DEFAULT.extended, _DEFAULT._pads = StrategyExtended(_DEFAULT), False


def _all_devices() -> list[str]:
    """As many as `--devices` says, or else every GPU, or else the CPU."""
    gpus = Placement().gpus()
    if (count := settings.devices) > 1:
        return [f"/{'gpu' if len(set(gpus)) >= count else 'cpu'}:{number}" for number in range(count)]
    return [f"/gpu:{number}" for number in range(len(gpus))] or ["/cpu:0"]


@export("distribute.MirroredStrategy")
class MirroredStrategy(Strategy):
    """A replica for each of these devices of one machine."""

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        if cross_device_ops is not None and type(cross_device_ops).__module__ != CrossDeviceOps.__module__:
            refuse(cross_device_ops=cross_device_ops)
        self._start(as_list(devices or _all_devices()))


@export("contrib.distribute.MirroredStrategy")
class ContribMirroredStrategy(MirroredStrategy):
    """A replica for each device, which takes a whole batch."""

    splits_batches = False

    def __init__(
        self,
        devices: Any = None,
        num_gpus: int | None = None,
        num_gpus_per_worker: int | None = None,
        cross_device_ops: Any = None,
        auto_shard_dataset: bool = False,
        cross_tower_ops: Any = None,
    ) -> None:
        """One process has no other to shard a dataset with."""
        if (count := either("num_gpus_per_worker", num_gpus_per_worker, "num_gpus", num_gpus)) is not None:
            if devices is not None:
                raise ValueError("give devices or a number of GPUs, not both")
            devices = [f"/gpu:{number}" for number in range(count)] or ["/cpu:0"]
        super().__init__(devices, either("cross_device_ops", cross_device_ops, "cross_tower_ops", cross_tower_ops))


@export("distribute.OneDeviceStrategy", "contrib.distribute.OneDeviceStrategy")
class OneDeviceStrategy(Strategy):
    """One replica, on this device."""

    def __init__(self, device: Any) -> None:
        self._start([device])


@export("distribute.experimental.CentralStorageStrategy")
class CentralStorageStrategy(Strategy):
    """The same as `MirroredStrategy` here, since each device is given the variables."""

    def __init__(self, compute_devices: Any = None, parameter_device: Any = None) -> None:
        refuse(parameter_device=parameter_device)
        self._start(as_list(compute_devices or _all_devices()))


def _require_one_task() -> None:
    from stillflow.api.estimator.run_config import _environment

    _environment()


@export("distribute.experimental.MultiWorkerMirroredStrategy")
class MultiWorkerMirroredStrategy(MirroredStrategy):
    """A replica for each device, as long as `TF_CONFIG` describes no other task."""

    def __init__(self, communication: Any = CollectiveCommunication.AUTO) -> None:
        _require_one_task()
        super().__init__()


@export("contrib.distribute.CollectiveAllReduceStrategy", "contrib.distribute.ParameterServerStrategy")
class ContribMultiWorkerStrategy(ContribMirroredStrategy):
    """A replica for each GPU, as long as `TF_CONFIG` describes no other task."""

    def __init__(self, num_gpus_per_worker: int = 0, communication: Any = CollectiveCommunication.AUTO) -> None:
        _require_one_task()
        super().__init__(num_gpus=num_gpus_per_worker)


@export("distribute.get_strategy", "contrib.distribute.get_strategy", "contrib.distribute.get_distribution_strategy")
def get_strategy() -> Strategy:
    """The strategy in whose scope this is, or else one with a single replica."""
    return here.strategy or _DEFAULT


@export("distribute.has_strategy", "contrib.distribute.has_strategy", "contrib.distribute.has_distribution_strategy")
def has_strategy() -> bool:
    """Whether this is in a strategy's scope."""
    return here.strategy not in (None, _DEFAULT)


@export("distribute.get_replica_context", "contrib.distribute.get_replica_context")
def get_replica_context() -> ReplicaContext | None:
    """The replica that is running. None in a scope, where the program speaks for all."""
    return here.context or (ReplicaContext(_DEFAULT, 0) if here.strategy is None else None)


publish(get_replica_context, "contrib.distribute.get_tower_context")
named(
    lambda: get_replica_context() is None,
    "Whether this is in a strategy's scope, and not in one of its replicas.",
    "distribute.in_cross_replica_context",
    "contrib.distribute.in_cross_replica_context",
)


@export("distribute.experimental_set_strategy")
def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters the strategy's scope for good, or with None leaves it."""
    here.strategy = strategy
    if strategy is not None:
        strategy.take_devices()


@export("distribute.get_loss_reduction", "contrib.distribute.get_loss_reduction")
def get_loss_reduction() -> ReduceOp:
    """Whether the gradients of `tf.train`'s optimizers are summed over the replicas, or averaged."""
    averages = here.replica is not None and here.replica.team.of_an_estimator and not here.replica.loss_is_sum
    return ReduceOp.MEAN if averages else ReduceOp.SUM


unsupported(USE_HOROVOD, "distribute.experimental.ParameterServerStrategy")
unsupported(
    "use tf.distribute.MirroredStrategy", "distribute.experimental.TPUStrategy", "contrib.distribute.TPUStrategy"
)
