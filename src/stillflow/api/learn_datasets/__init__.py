"""The data sets and text preprocessing of `tf.contrib.learn`."""
