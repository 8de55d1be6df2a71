"""Where an estimator keeps its files, and how often it writes them."""

import copy
import json
import os
from typing import Any, Self

from stillflow.api.arguments import USE_HOROVOD, refuse
from stillflow.api.namespace import export
from stillflow.core.errors import UnsupportedError

UNSET: Any = object()
_COUNTS = "save_summary_steps", "save_checkpoints_steps", "save_checkpoints_secs", "keep_checkpoint_max"
_PERIODS = "keep_checkpoint_every_n_hours", "log_step_count_steps"


def _environment() -> Any:
    """The `TF_CONFIG` variable, which may describe no more than this one process."""
    settings = json.loads(os.environ.get("TF_CONFIG") or "{}")
    if sum(map(len, settings.get("cluster", {}).values())) > 1:
        raise UnsupportedError(f"TF_CONFIG describes several tasks, so unset it; {USE_HOROVOD}")
    return settings


@export("estimator.RunConfig")
class RunConfig:
    """The settings of an estimator's runs. They all take place in this process, which is the chief."""

    master = evaluation_master = ""
    task_type: str | None = "worker"
    task_id = global_id_in_cluster = num_ps_replicas = 0
    num_worker_replicas, is_chief, service = 1, True, None

    def __init__(
        self,
        model_dir: Any = None,
        tf_random_seed: int | None = None,
        save_summary_steps: int | None = 100,
        save_checkpoints_steps: int | None = UNSET,
        save_checkpoints_secs: float | None = UNSET,
        session_config: Any = None,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000,
        log_step_count_steps: int | None = 100,
        train_distribute: Any = None,
        device_fn: Any = None,
        protocol: str | None = None,
        eval_distribute: Any = None,
        experimental_distribute: Any = None,
        experimental_max_worker_delay_secs: float | None = None,
        session_creation_timeout_secs: float = 7200,
    ) -> None:
        if save_checkpoints_steps is UNSET and save_checkpoints_secs is UNSET:
            save_checkpoints_secs = 600
        self.save_checkpoints_steps = None if save_checkpoints_steps is UNSET else save_checkpoints_steps
        self.save_checkpoints_secs = None if save_checkpoints_secs is UNSET else save_checkpoints_secs
        environment = _environment()
        self.model_dir = environment.get("model_dir") if model_dir is None else model_dir
        self.tf_random_seed, self.session_config, self.device_fn = tf_random_seed, session_config, device_fn
        self.save_summary_steps, self.log_step_count_steps = save_summary_steps, log_step_count_steps
        self.keep_checkpoint_max = keep_checkpoint_max
        self.keep_checkpoint_every_n_hours = keep_checkpoint_every_n_hours
        self.train_distribute, self.eval_distribute = train_distribute, eval_distribute
        self.experimental_distribute = experimental_distribute
        # These three are about reaching other processes, of which there are none.
        self.protocol, self.session_creation_timeout_secs = protocol, session_creation_timeout_secs
        self.experimental_max_worker_delay_secs = experimental_max_worker_delay_secs
        self._check()

    @property
    def cluster_spec(self) -> Any:
        from stillflow.api.train.cluster_spec_server import ClusterSpec

        return ClusterSpec({})

    def _check(self) -> None:
        refuse(experimental_distribute=self.experimental_distribute)
        for strategy in self.train_distribute, self.eval_distribute:
            if strategy is not None and not hasattr(strategy, "one_batch_each"):
                raise ValueError(f"train_distribute and eval_distribute take a strategy, not {strategy!r}")
        if self.model_dir is not None:
            self.model_dir = os.fsdecode(self.model_dir)
            if not self.model_dir:
                raise ValueError("model_dir is empty")
        if self.save_checkpoints_steps is not None and self.save_checkpoints_secs is not None:
            raise ValueError("give save_checkpoints_steps or save_checkpoints_secs, not both")
        for name in (*_COUNTS, *_PERIODS):
            if (value := getattr(self, name)) is not None and (value < 0 or (value == 0 and name in _PERIODS)):
                raise ValueError(f"{name} cannot be {value}")
        if self.session_config is not None and type(self.session_config).__name__ != "ConfigProto":
            raise ValueError(f"session_config must be a tf.ConfigProto, not {self.session_config!r}")

    def replace(self, **kwargs: Any) -> Self:
        """A copy with some settings changed."""
        if unknown := kwargs.keys() - vars(self).keys():
            raise ValueError(f"{sorted(unknown)} cannot be replaced; the settings are {sorted(vars(self))}")
        changed = copy.copy(self)
        if any(kwargs.get(f"save_checkpoints_{unit}") is not None for unit in ("steps", "secs")):
            changed.save_checkpoints_steps = changed.save_checkpoints_secs = None
        vars(changed).update(kwargs)
        changed._check()
        return changed


@export("contrib.learn.RunConfig", "contrib.learn.python.learn.estimators.run_config.RunConfig")
class LearnRunConfig(RunConfig):
    """`RunConfig` with the arguments of `tf.contrib.learn`."""

    environment, task_type, num_worker_replicas = "local", None, 0

    def __init__(
        self,
        master: str | None = None,
        num_cores: int = 0,
        log_device_placement: bool = False,
        gpu_memory_fraction: float = 1,
        tf_random_seed: int | None = None,
        save_summary_steps: int | None = 100,
        save_checkpoints_secs: float | None = 0,
        save_checkpoints_steps: int | None = None,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000,
        log_step_count_steps: int | None = 100,
        protocol: str | None = None,
        evaluation_master: str = "",
        model_dir: Any = None,
        session_config: Any = None,
        session_creation_timeout_secs: float = 7200,
    ) -> None:
        from tensorboard.compat.proto.config_pb2 import ConfigProto

        refuse(master=master or None, evaluation_master=evaluation_master or None)
        if save_checkpoints_secs == 0:
            save_checkpoints_secs = 600 if save_checkpoints_steps is None else None
        super().__init__(
            model_dir,
            tf_random_seed,
            save_summary_steps,
            save_checkpoints_steps,
            save_checkpoints_secs,
            session_config,
            keep_checkpoint_max,
            keep_checkpoint_every_n_hours,
            log_step_count_steps,
            protocol=protocol,
            session_creation_timeout_secs=session_creation_timeout_secs,
        )
        self.tf_config = ConfigProto(
            log_device_placement=log_device_placement,
            inter_op_parallelism_threads=num_cores,
            intra_op_parallelism_threads=num_cores,
        )
        if gpu_memory_fraction != 1:
            self.tf_config.gpu_options.per_process_gpu_memory_fraction = gpu_memory_fraction
