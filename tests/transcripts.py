"""The oracle's graph cases as exported graphs, each with the runs that the case made and their results.

`python -m tests.transcripts FILE [PATTERN]` writes them down for `files/export/replay.py`.
"""

import copy
import pickle
import re
import sys
from unittest import mock

import numpy as np

import stillflow as tf
from stillflow.api import framework
from stillflow.core import releases
from tests.oracle import harness
from tests.test_oracle import recorded


def _name(element, graph):
    return graph.as_graph_element(element).name


def transcript(case, loose=False):
    """The graph, and for each run that succeeded the names of its fetches, its feeds, and its results."""
    graphs, runs, run = [], [], tf.Session.run

    def spy(session, fetches, feed_dict=None, **options):
        results = run(session, fetches, feed_dict, **options)
        graphs.append(session)
        pairs = zip(framework.flatten(fetches), framework.flatten(results), strict=True)
        wanted = {_name(fetch, session.graph): copy.deepcopy(result) for fetch, result in pairs}
        fed = {session.graph.as_graph_element(key): value for key, value in (feed_dict or {}).items()}
        runs.append(
            (wanted, {x.name: tf.make_ndarray(tf.make_tensor_proto(np.asarray(v), x.dtype)) for x, v in fed.items()})
        )
        return results

    with mock.patch.object(tf.Session, "run", spy):
        failed = "error" in harness.observe(tf, "tf.get_default_graph().seed = 1\n" + case, loose)
    return None if failed or len(set(graphs)) != 1 else (graphs[0].graph, runs)


def _portable(arrays):
    return {
        name: x if x is None else tf.make_tensor_proto(np.asarray(x)).SerializeToString() for name, x in arrays.items()
    }


def main(path, pattern=""):
    written = []
    for param in recorded():
        release, case, _ = param.values
        releases.select(releases.parse(release))
        for loose in (
            (False, True) if re.search(pattern, param.id + case) and not re.search("py_func|numpy_f", case) else ()
        ):
            if found := transcript(case, loose):
                graph, runs = found
                message = graph.as_graph_def(add_shapes=loose).SerializeToString()
                written.append((param.id, loose, message, [tuple(map(_portable, run)) for run in runs]))
    with open(path, "wb") as file:
        pickle.dump(written, file, protocol=3)


if __name__ == "__main__":
    main(*sys.argv[1:])
