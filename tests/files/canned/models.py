"""Ready-made estimators on fixed input. Real TensorFlow and stillflow both run this, so it suits Python 3.6."""

import numpy as np

X = np.array([[1, 2], [0, 1], [-1, 0.5], [2, -1], [0.5, 0]], np.float32)
TWO, THREE, NUMBERS = [0, 1, 1, 0, 1], [0, 2, 1, 0, 2], [0.5, 1, 2, 3, -1]
WORDS = ["no", "yes", "maybe", "no", "yes"]
PAIRS = [[0.5, 1], [2, 3], [1, 1], [0, 0], [-1, 2]]
FLAGS = [[0, 1, 1], [1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 0, 1]]


def input_fn(tf, labels):
    def read():
        words = tf.SparseTensor([[row, 0] for row in range(5)], ["a", "b", "a", "c", "d"], [5, 1])
        return {"x": tf.constant(X), "c": words, "w": tf.constant([1, 2, 0.5, 1, 0])}, tf.constant(labels)

    return read


def core(tf):
    """For each name, a function from a folder to the model, and its labels."""
    e, f = tf.estimator, tf.feature_column
    x, c = f.numeric_column("x", [2]), f.categorical_column_with_hash_bucket("c", 5)
    wide, deep = [x, c], [x, f.embedding_column(c, 2)]
    is_2 = tf.__version__.startswith("2")

    def adam():
        return tf.keras.optimizers.Adam(0.1) if is_2 else tf.train.AdamOptimizer(0.1)

    def head(kind, old_name, **options):
        return getattr(e, kind)(**options) if is_2 else getattr(tf.contrib.estimator, old_name)(**options)

    return {
        "linear": (lambda d: e.LinearClassifier(wide, d, weight_column="w"), TWO),
        "dnn": (lambda d: e.DNNClassifier([3, 2], deep, d, 3, activation_fn=tf.tanh, batch_norm=True), THREE),
        "combined": (lambda d: e.DNNLinearCombinedClassifier(d, wide, "Ftrl", deep, "Adagrad", [3]), TWO),
        "words": (lambda d: e.LinearClassifier(wide, d, 3, "w", ["yes", "no", "maybe"], adam), WORDS),
        "pairs": (lambda d: e.LinearRegressor(wide, d, 2, f.numeric_column("w"), "Adagrad"), PAIRS),
        "only_wide": (lambda d: e.DNNLinearCombinedRegressor(d, wide), NUMBERS),
        "baseline": (lambda d: e.BaselineClassifier(d, 3), THREE),
        "flags": (
            lambda d: e.LinearEstimator(
                head("MultiLabelHead", "multi_label_head", n_classes=3, thresholds=[0.4]), wide, d
            ),
            FLAGS,
        ),
        "counts": (
            lambda d: e.LinearEstimator(head("PoissonRegressionHead", "poisson_regression_head", name="n"), wide, d),
            THREE,
        ),
        "shares": (lambda d: e.BaselineEstimator(head("LogisticRegressionHead", "logistic_regression_head"), d), TWO),
    }


def lone(features, labels):
    """One tensor, as `fit(x, y)` gives."""
    return features["x"], labels


def learn(tf):
    e, f = tf.contrib.learn, tf.contrib.layers
    x, c = f.real_valued_column("x", 2), f.sparse_column_with_hash_bucket("c", 5)
    wide, deep = [x, c], [x, f.embedding_column(c, 2)]
    return {
        "learn_combined": (
            lambda d: e.DNNLinearCombinedClassifier(
                d, 3, None, wide, dnn_feature_columns=deep, dnn_hidden_units=[3], gradient_clip_norm=0.3
            ),
            THREE,
        ),
        "learn_both_numbers": (
            lambda d: e.DNNLinearCombinedRegressor(d, None, wide, dnn_feature_columns=deep, dnn_hidden_units=[3]),
            NUMBERS,
        ),
        "learn_dnn": (
            lambda d: e.DNNRegressor([3], deep, d, optimizer="Adam", embedding_lr_multipliers={deep[1]: 0.5}),
            NUMBERS,
        ),
        "learn_linear": (
            lambda d: e.LinearClassifier(wide, d, weight_column_name="w", gradient_clip_norm=0.3),
            np.reshape(TWO, [5, 1]),
        ),
        "learn_numbers": (lambda d: e.LinearRegressor(wide, d, "w", tf.train.ProximalAdagradOptimizer(0.1)), NUMBERS),
        "learn_centred": (lambda d: e.LinearClassifier(wide, d, 3, enable_centered_bias=True), THREE),
        "learn_unnamed": (
            lambda d: e.LinearClassifier([f.real_valued_column("", 2)], d, feature_engineering_fn=lone),
            TWO,
        ),
        "learn_hinge": (lambda d: e.LinearEstimator(wide, e.binary_svm_head(), d), TWO),
    }


def model(tf, name):
    return (learn if name.startswith("learn") else core)(tf)[name]


def train(tf, estimator, labels):
    (getattr(estimator, "fit", None) or estimator.train)(input_fn=input_fn(tf, labels), steps=2)


def report(tf, estimator, labels):
    """What a trained model gives, and its variables after two more steps."""
    read = input_fn(tf, labels)
    metrics = estimator.evaluate(input_fn=read, steps=1)
    predictions = next(iter(estimator.predict(input_fn=lambda: read()[0])))
    train(tf, estimator, labels)
    variables = {name: estimator.get_variable_value(name) for name in estimator.get_variable_names()}
    if "linear/x/weight/Ftrl" in variables and "dnn/logits/biases/Adagrad" in variables:
        # This model's gradients race with its updates in TensorFlow.
        variables = {name: value if name == "global_step" else None for name, value in variables.items()}
    if any("centered" in name for name in variables):
        # TensorFlow's other variables then depend on which of two updates wins a race.
        return {"variables": {name: value if "centered" in name else None for name, value in variables.items()}}
    return {"metrics": metrics, "predictions": predictions, "variables": variables}
