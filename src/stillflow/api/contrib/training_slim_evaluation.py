"""Evaluating checkpoints, as `contrib.training` and `slim.evaluation` do."""

import itertools
from collections.abc import Iterable
from typing import Any

from stillflow.api import initializers, summary, tf_logging
from stillflow.api.contrib.training_train_op import USE_DEFAULT
from stillflow.api.framework import GraphKeys, get_collection
from stillflow.api.namespace import export, publish
from stillflow.api.summary_file_writer import FileWriterCache
from stillflow.api.train.checkpoint_state import checkpoints_iterator, wait_for_new_checkpoint
from stillflow.api.train.global_step import get_or_create_global_step
from stillflow.api.train.hooks import FinalOpsHook
from stillflow.api.train.monitored_session import MonitoredSession
from stillflow.api.train.saver import Saver
from stillflow.api.train.scaffold import Scaffold
from stillflow.api.train.session_manager import ChiefSessionCreator
from stillflow.api.train.session_run_hook import SessionRunHook
from stillflow.api.variable_scope import get_local_variable
from stillflow.core import dtypes, releases

publish(checkpoints_iterator, "contrib.slim.evaluation.checkpoints_iterator")
publish(wait_for_new_checkpoint, "contrib.slim.evaluation.wait_for_new_checkpoint")


@export("contrib.training.get_or_create_eval_step")
def get_or_create_eval_step() -> Any:
    """The local variable that counts the runs of an evaluation."""
    for step in get_collection(GraphKeys.EVAL_STEP):
        return step
    return get_local_variable("eval_step", [], dtypes.int64, initializers.Zeros(), collections=[GraphKeys.EVAL_STEP])


@export("contrib.training.StopAfterNEvalsHook")
class StopAfterNEvalsHook(SessionRunHook):
    """Stops each session after this many runs, unless that is None."""

    def __init__(self, num_evals: Any, log_progress: bool = True) -> None:
        self._num_evals, self._log_progress = num_evals, log_progress

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._done = 0

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._done, total = self._done + 1, self._num_evals
        if self._log_progress and total and (total < 20 or not self._done % (total // 10) or self._done == total):
            tf_logging.info("Evaluation [%d/%d]", self._done, total)
        if total is not None and self._done >= total:
            run_context.request_stop()


@export("contrib.training.SummaryAtEndHook")
class SummaryAtEndHook(SessionRunHook):
    """Writes a summary, by default of everything, as each session ends."""

    def __init__(
        self, log_dir: Any = None, summary_writer: Any = None, summary_op: Any = None, feed_dict: Any = None
    ) -> None:
        if log_dir is None and summary_writer is None:
            raise ValueError("summaries need a log_dir or a summary_writer")
        self._log_dir, self._writer, self._summary_op, self._feed_dict = log_dir, summary_writer, summary_op, feed_dict

    def begin(self) -> None:
        self._summary_op = summary.merge_all() if self._summary_op is None else self._summary_op
        self._global_step = get_or_create_global_step()

    def end(self, session: Any) -> None:
        if self._summary_op is not None and (self._writer or self._log_dir):
            writer = self._writer or FileWriterCache.get(self._log_dir)
            writer.add_summary(session.run(self._summary_op, self._feed_dict), session.run(self._global_step))
            writer.flush()


def _evaluate(
    paths: Iterable[Any], master: str, scaffold: Any, ops: Any, feeds: Any, final: FinalOpsHook, hooks: Any, config: Any
) -> Any:
    step, scaffold = get_or_create_eval_step(), scaffold or Scaffold()
    count = step.assign_add(1, read_value=False)
    for path in paths:
        creator = ChiefSessionCreator(scaffold, master, config, checkpoint_filename_with_path=path)
        with MonitoredSession(creator, [*(hooks or ()), final]) as session:
            while ops is not None and not session.should_stop():
                session.run([ops, count], feeds)
    return final.final_ops_values


@export("contrib.training.evaluate_once")
def evaluate_once(
    checkpoint_path: Any,
    master: str = "",
    scaffold: Any = None,
    eval_ops: Any = None,
    feed_dict: Any = None,
    final_ops: Any = None,
    final_ops_feed_dict: Any = None,
    hooks: Any = None,
    config: Any = None,
) -> Any:
    """Restores a checkpoint, runs `eval_ops` until a hook or the input stops them, and gives `final_ops`."""
    final = FinalOpsHook(final_ops, final_ops_feed_dict)
    return _evaluate([checkpoint_path], master, scaffold, eval_ops, feed_dict, final, hooks, config)


@export("contrib.training.evaluate_repeatedly")
def evaluate_repeatedly(
    checkpoint_dir: Any,
    master: str = "",
    scaffold: Any = None,
    eval_ops: Any = None,
    feed_dict: Any = None,
    final_ops: Any = None,
    final_ops_feed_dict: Any = None,
    eval_interval_secs: float = 60,
    hooks: Any = None,
    config: Any = None,
    max_number_of_evaluations: int | None = None,
    timeout: float | None = None,
    timeout_fn: Any = None,
) -> Any:
    """`evaluate_once` for each new checkpoint in a folder."""
    found = checkpoints_iterator(checkpoint_dir, eval_interval_secs, timeout, timeout_fn)
    paths, final = itertools.islice(found, max_number_of_evaluations), FinalOpsHook(final_ops, final_ops_feed_dict)
    return _evaluate(paths, master, scaffold, eval_ops, feed_dict, final, hooks, config)


class _InitialOpHook(SessionRunHook):
    def __init__(self, op: Any, feeds: Any) -> None:
        self._op, self._feeds = op, feeds

    def after_create_session(self, session: Any, coord: Any) -> None:
        session.run(self._op, self._feeds)


def _from_slim(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `contrib.training`'s functions that say the same as slim's."""
    hooks: list[SessionRunHook] = [StopAfterNEvalsHook(given["num_evals"])]
    initial = given["initial_op"], given["initial_op_feed_dict"]
    if releases.SLIM_HAS_ITS_OWN_LOOPS and initial[0] is not None:
        hooks.append(_InitialOpHook(*initial))
    if (merged := summary.merge_all() if given["summary_op"] is USE_DEFAULT else given["summary_op"]) is not None:
        hooks.append(SummaryAtEndHook(given["logdir"], None, merged, given["summary_op_feed_dict"]))
    saver = None if given["variables_to_restore"] is None else Saver(given["variables_to_restore"])
    return {
        "master": given["master"],
        "scaffold": Scaffold(*initial, given.get("init_fn"), saver=saver),
        "eval_ops": given["eval_op"],
        "feed_dict": given["eval_op_feed_dict"],
        "final_ops": given["final_op"],
        "final_ops_feed_dict": given["final_op_feed_dict"],
        "hooks": [*hooks, *(given["hooks"] or ())],
        "config": given["session_config"],
    }


@export("contrib.slim.evaluation.evaluate_once")
def slim_evaluate_once(
    master: str,
    checkpoint_path: Any,
    logdir: Any,
    num_evals: Any = 1,
    initial_op: Any = None,
    initial_op_feed_dict: Any = None,
    eval_op: Any = None,
    eval_op_feed_dict: Any = None,
    final_op: Any = None,
    final_op_feed_dict: Any = None,
    summary_op: Any = USE_DEFAULT,
    summary_op_feed_dict: Any = None,
    variables_to_restore: Any = None,
    session_config: Any = None,
    hooks: Any = None,
) -> Any:
    """Restores a checkpoint, runs `eval_op` so many times, writes the summaries and gives `final_op`."""
    return evaluate_once(checkpoint_path, **_from_slim(locals()))


@export("contrib.slim.evaluation.evaluation_loop")
def evaluation_loop(
    master: str,
    checkpoint_dir: Any,
    logdir: Any,
    num_evals: Any = 1,
    initial_op: Any = None,
    initial_op_feed_dict: Any = None,
    init_fn: Any = None,
    eval_op: Any = None,
    eval_op_feed_dict: Any = None,
    final_op: Any = None,
    final_op_feed_dict: Any = None,
    summary_op: Any = USE_DEFAULT,
    summary_op_feed_dict: Any = None,
    variables_to_restore: Any = None,
    eval_interval_secs: float = 60,
    max_number_of_evaluations: int | None = None,
    session_config: Any = None,
    timeout: float | None = None,
    timeout_fn: Any = None,
    hooks: Any = None,
) -> Any:
    """`evaluate_once` for each new checkpoint in a folder."""
    given = locals()
    waiting = {key: given[key] for key in ("eval_interval_secs", "max_number_of_evaluations", "timeout", "timeout_fn")}
    return evaluate_repeatedly(checkpoint_dir, **_from_slim(given), **waiting)
