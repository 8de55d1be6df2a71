"""Records the cases of some files, or of all: `python record.py [TOPIC...]`, with a real TensorFlow."""

import json
import sys

import harness
import tensorflow as tf

RELEASE = ".".join(tf.__version__.split(".")[:2])


def checked(case, outcome):
    if "error" in outcome and "raises" not in case:
        print("unexpected:", harness.key(case), outcome["error"], outcome["message"][:300])
    outcome.pop("message", None)
    return outcome


def record(case):
    if harness.is_eager(RELEASE, case):
        tf.compat.v1.enable_eager_execution()
        tf.compat.v1.set_random_seed(None)
        orders = 0 if "no tape" in case else 1 if "first order" in case else 2
        return checked(case, harness.observe_eagerly(tf, case, orders))
    seen, loose = (checked(case, harness.observe(tf, case, loose)) for loose in (False, True))
    return dict(seen, loose={name: loose[name] for name in ("error", "shapes") if name in loose})


def main():
    topics = sys.argv[1:] or [path.stem for path in (harness.HERE / "cases").glob("*.txt")]
    cases = {topic: list(harness.cases(RELEASE, topic)) for topic in topics}
    # Eager mode cannot be left again, so its cases come last.
    ordered = sorted((c for listed in cases.values() for c in listed), key=lambda c: harness.is_eager(RELEASE, c))
    lines = {case: json.dumps([harness.key(case), record(case)], separators=(",", ":")) + "\n" for case in ordered}
    folder = harness.HERE / "records" / RELEASE
    folder.mkdir(exist_ok=True)
    for topic in filter(cases.get, topics):
        (folder / (topic + ".jsonl")).write_text("".join(lines[case] for case in cases[topic]))
    print("recorded", len(lines), "cases on TensorFlow", tf.__version__)


main()
