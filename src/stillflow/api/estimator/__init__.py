"""Estimators: one engine, with `tf.estimator` and `tf.contrib.learn` as its fronts."""
