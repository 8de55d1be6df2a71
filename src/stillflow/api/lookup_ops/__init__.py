"""Lookup tables: `tf.lookup`, `tf.contrib.lookup` and `python.ops.lookup_ops`."""
