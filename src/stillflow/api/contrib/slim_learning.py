"""The training loop of `slim.learning`."""

import time
from collections.abc import Callable
from typing import Any

from stillflow.api import constants, math, tf_logging
from stillflow.api.arguments import refuse
from stillflow.api.contrib.training_train_op import USE_DEFAULT
from stillflow.api.framework import name_scope
from stillflow.api.namespace import export
from stillflow.api.train.global_step import get_or_create_global_step
from stillflow.api.train.saver import Saver
from stillflow.api.train.supervisor import Supervisor
from stillflow.core import errors
from stillflow.core.graph import get_default_graph


@export("contrib.slim.learning.train_step")
def train_step(sess: Any, train_op: Any, global_step: Any, train_step_kwargs: Any) -> tuple[Any, Any]:
    """Takes a step, and gives the loss and whether to stop. The keys `should_log` and `should_stop` hold tensors."""
    start = time.time()
    loss = sess.run(train_op)
    seconds = time.time() - start
    questions = {key: train_step_kwargs[key] for key in ("should_log", "should_stop") if key in train_step_kwargs}
    step, answers = sess.run([global_step, questions])
    if answers.get("should_log"):
        tf_logging.info("global step %d: loss = %.4f (%.3f sec/step)", step, loss, seconds)
    return loss, answers.get("should_stop", False)


def _questions(step: Any, number_of_steps: int | None, log_every_n_steps: int) -> dict[str, Any]:
    with name_scope("train_step"):
        questions = {"should_stop": step >= number_of_steps if number_of_steps else constants.constant(False)}
        if log_every_n_steps > 0:
            questions["should_log"] = math.equal(step % log_every_n_steps, 0)
    return questions


@export("contrib.slim.learning.train")
def train(
    train_op: Any,
    logdir: Any,
    train_step_fn: Callable[..., Any] = train_step,
    train_step_kwargs: Any = USE_DEFAULT,
    log_every_n_steps: int = 1,
    graph: Any = None,
    master: str = "",
    is_chief: bool = True,
    global_step: Any = None,
    number_of_steps: int | None = None,
    init_op: Any = USE_DEFAULT,
    init_feed_dict: Any = None,
    local_init_op: Any = USE_DEFAULT,
    init_fn: Any = None,
    ready_op: Any = USE_DEFAULT,
    summary_op: Any = USE_DEFAULT,
    save_summaries_secs: float = 600,
    summary_writer: Any = USE_DEFAULT,
    startup_delay_steps: int = 0,
    saver: Any = None,
    save_interval_secs: float = 600,
    sync_optimizer: Any = None,
    session_config: Any = None,
    session_wrapper: Any = None,
    trace_every_n_steps: int | None = None,
    ignore_live_threads: bool = False,
) -> Any:
    """Trains under a `Supervisor` until the step is reached or the input ends, and gives the last loss."""
    refuse(sync_optimizer=sync_optimizer, trace_every_n_steps=trace_every_n_steps)
    if train_op is None or (number_of_steps is not None and number_of_steps <= 0):
        raise ValueError("training needs a train_op, and a number_of_steps that is positive or None")
    if logdir is None and (summary_op is not USE_DEFAULT or saver is not None):
        raise ValueError("a summary_op or a saver needs a logdir to write to")
    with (graph or get_default_graph()).as_default():
        step = get_or_create_global_step() if global_step is None else global_step
        if train_step_kwargs is USE_DEFAULT:
            train_step_kwargs = _questions(step, number_of_steps, log_every_n_steps)
        supervisor = Supervisor(
            ready_op=ready_op,
            is_chief=is_chief,
            init_op=init_op,
            init_feed_dict=init_feed_dict,
            local_init_op=local_init_op,
            logdir=logdir,
            summary_op=summary_op,
            saver=saver or Saver(),
            global_step=step,
            save_summaries_secs=save_summaries_secs,
            save_model_secs=save_interval_secs,
            summary_writer=summary_writer,
            init_fn=init_fn,
        )
    if supervisor.summary_writer is not None:
        train_step_kwargs["summary_writer"] = supervisor.summary_writer
    loss, stops = None, False
    with supervisor.managed_session(master, session_config, start_standard_services=False) as session:
        session = session_wrapper(session) if session_wrapper else session
        while not is_chief and session.run(step) < min(startup_delay_steps, number_of_steps or startup_delay_steps):
            time.sleep(1)
        supervisor.start_queue_runners(session)
        services = supervisor.start_standard_services(session) if is_chief else None
        try:
            while not (stops or supervisor.should_stop()):
                loss, stops = train_step_fn(session, train_op, step, train_step_kwargs)
        except errors.OutOfRangeError:
            tf_logging.info("The input has ended.")
        supervisor.request_stop()
        # A save that one of them has begun must not follow the last one.
        for thread in services or ():
            thread.join()
        if supervisor.save_path:
            supervisor.saver.save(session, supervisor.save_path, global_step=step)
        supervisor.stop(close_summary_writer=False, ignore_live_threads=ignore_live_threads)
    return loss
