"""Records every case for one release. Run it with a Python that has that release of real TensorFlow."""

import json

import harness
import tensorflow as tf


def record(case):
    seen, loose = harness.observe(tf, case), harness.observe(tf, case, loose=True)
    for outcome in seen, loose:
        if "error" in outcome and "raises" not in case:
            print("unexpected:", harness.key(case), outcome["error"], outcome["message"][:150])
        outcome.pop("message", None)
    seen["loose"] = {name: loose[name] for name in ("error", "shapes") if name in loose}
    return seen


def main():
    release = ".".join(tf.__version__.split(".")[:2])
    lines = [json.dumps([harness.key(case), record(case)], separators=(",", ":")) for case in harness.cases(release)]
    (harness.HERE / "records" / f"{release}.jsonl").write_text("".join(line + "\n" for line in lines))
    print(f"recorded {len(lines)} cases on TensorFlow {tf.__version__}")


main()
