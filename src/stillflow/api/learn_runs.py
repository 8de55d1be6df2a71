"""Running a graph in a session of its own, as `tf.contrib.learn` does."""

from collections.abc import Iterable
from typing import Any

from stillflow.api.namespace import export
from stillflow.api.session import Session
from stillflow.api.shared_resources import initialize_resources, shared_resources
from stillflow.api.train.coordinator import Coordinator
from stillflow.api.train.queue_runner import start_queue_runners
from stillflow.api.train.saver import Saver
from stillflow.api.train.scaffold import Scaffold
from stillflow.api.variables import global_variables_initializer


@export("contrib.learn.run_feeds")
def run_feeds(output_dict: Any, feed_dicts: Iterable[Any], restore_checkpoint_path: Any = None) -> list[Any]:
    """The outputs for each of the feeds in turn, starting from a checkpoint or else from initial values."""
    if not output_dict or not feed_dicts:
        raise ValueError("there is nothing to run: give at least one output and one set of feeds")
    with Session() as session:
        if restore_checkpoint_path:
            Saver().restore(session, restore_checkpoint_path)
        else:
            session.run([global_variables_initializer(), initialize_resources(shared_resources())])
        session.run(Scaffold.default_local_init_op())
        start_queue_runners(session, coord := Coordinator())
        try:
            return [session.run(output_dict, feeds) for feeds in feed_dicts]
        finally:
            coord.request_stop()
            coord.join()


@export("contrib.learn.run_n")
def run_n(output_dict: Any, feed_dict: Any = None, restore_checkpoint_path: Any = None, n: int = 1) -> list[Any]:
    """The outputs of `n` runs with the same feeds, starting from a checkpoint or else from initial values."""
    return run_feeds(output_dict, (feed_dict for _ in range(n)), restore_checkpoint_path)
