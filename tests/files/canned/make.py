"""Run by real TensorFlow: records what the models of `models.py` give, and keeps the folders of some."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

HERE = Path(__file__).parent
sys.path.append(str(HERE.parents[1] / "oracle"))

import models  # noqa: E402
from harness import plain  # noqa: E402

RELEASE = ".".join(tf.__version__.split(".")[:2])
CORE = ["linear", "dnn", "combined", "words", "pairs", "only_wide", "baseline", "flags", "counts", "shares"]
LEARN = [
    "learn_combined",
    "learn_dnn",
    "learn_linear",
    "learn_numbers",
    "learn_centred",
    "learn_hinge",
    "learn_unnamed",
]
NAMES = {
    "1.15": CORE + LEARN,
    "2.0": ["linear", "dnn", "combined", "words"],
    "0.12": ["learn_combined", "learn_both_numbers"],
    "1.0": ["learn_combined", "learn_numbers"],
}
# Networks start at random, so their folders are where a comparison starts.
KEPT = ["linear", "dnn", "combined", "learn_combined", "learn_dnn", "learn_both_numbers", "learn_unnamed"]

with (HERE / (RELEASE + ".jsonl")).open("w") as records:
    for name in NAMES[RELEASE]:
        build, labels = models.model(tf, name)
        estimator = build(tempfile.mkdtemp())
        models.train(tf, estimator, labels)
        if name in KEPT:
            kept = HERE / (name + "-" + RELEASE)
            shutil.rmtree(str(kept), ignore_errors=True)
            kept.mkdir()
            prefix = Path(tf.train.latest_checkpoint(estimator.model_dir))
            for path in prefix.parent.glob(prefix.name + ("" if RELEASE == "0.12" else ".[di]*")):
                shutil.copy(str(path), str(kept))
            (kept / "checkpoint").write_text('model_checkpoint_path: "' + prefix.name + '"\n')
        records.write(json.dumps([name, plain(models.report(tf, estimator, labels))], sort_keys=True) + "\n")
