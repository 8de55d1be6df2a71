"""Record with `python program.py ARGUMENTS > RELEASE.txt`, given the arguments in tests/test_flags.py."""

import tensorflow as tf

flags = tf.app.flags
FLAGS = tf.flags.FLAGS
is_old = tf.__version__.startswith("1.4")
flags.DEFINE_integer("steps", 10, "How many")
flags.DEFINE_float(flag_name="rate", default_value=1, docstring="How fast")
flags.DEFINE_string("log_folder", None, "Where")
flags.DEFINE_boolean("train", False, "Whether")
flags.DEFINE_bool("shuffle", True, "Whether")
flags.DEFINE_bool("plot", True, "Whether")
if is_old:
    flags.DEFINE_integer("limit", float("inf"), "")
    flags.DEFINE_integer("decay", 0.5, "")
    flags.DEFINE_string("sizes", [1, 2], "")
    FLAGS._parse_flags()
    FLAGS.extra = 1
    print(sorted(FLAGS.__flags.items()), FLAGS.__dict__["__flags"]["steps"])
else:
    flags.DEFINE_list("sizes", "1,2", "")
    flags.DEFINE_enum("mode", "a", ["a", "b"], "")
    print(FLAGS.is_parsed(), FLAGS.steps, FLAGS.is_parsed(), FLAGS.__flags["steps"].value, FLAGS["rate"].default)
    print("steps" in FLAGS, "steps" in list(FLAGS), FLAGS.flag_values_dict()["sizes"], hasattr(FLAGS, "nothing"))
FLAGS.steps += 1
FLAGS.rate = 0.25


def main(argv):
    print(argv[1:], FLAGS.steps, FLAGS.rate, FLAGS.log_folder, FLAGS.train, FLAGS.shuffle, FLAGS.plot)
    return 3


tf.app.run()
