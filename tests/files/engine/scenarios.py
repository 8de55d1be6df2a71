"""Programs that use estimators. Each takes `tf` and an empty folder, and returns what it saw.

Run by real TensorFlow, this file records their results and, on 1.15, a model's folder.
"""

import glob
import json
import os
import shutil
import tempfile

import numpy as np
import pandas as pd

HERE = os.path.dirname(os.path.abspath(__file__))
X = (np.arange(14, dtype=np.float32).reshape(7, 2) % 5 - 2) / 2
Y = np.array([0, 1, 1, 0, 1, 0, 0])
ON_BOTH, ON_1_15 = [], []


def scenario(group):
    return lambda function: group.append(function) or function


def network(tf, x, labels, rate=0.3):
    logits = tf.layers.dense(tf.cast(x, tf.float32), 2, name="top")
    predictions = {"classes": tf.argmax(logits, 1), "probabilities": tf.nn.softmax(logits)}
    if labels is None:
        return predictions, None, None
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    return predictions, loss, tf.train.MomentumOptimizer(rate, 0.5).minimize(loss, tf.train.get_global_step())


def estimator(tf, folder, warm=None, **settings):
    def model_fn(features, labels, mode, params):
        predictions, loss, step = network(tf, features["x"], labels, params["rate"])
        metrics = None if labels is None else {"accuracy": tf.metrics.accuracy(labels, predictions["classes"])}
        return tf.estimator.EstimatorSpec(mode, predictions, loss, step, metrics)

    config = tf.estimator.RunConfig(tf_random_seed=3, **settings)
    return tf.estimator.Estimator(model_fn, folder, config, {"rate": 0.3}, warm)


def batches(tf, epochs=1, labels=Y):
    return tf.estimator.inputs.numpy_input_fn({"x": X}, labels, 3, epochs, shuffle=False)


def weights(model):
    return {name: model.get_variable_value(name) for name in model.get_variable_names()}


def steps_saved(tf, folder):
    return [path.rpartition("-")[2] for path in tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths]


def summaries(tf, folder, tag):
    events = [e for path in sorted(glob.glob(folder + "/events*")) for e in tf.train.summary_iterator(path)]
    return [[e.step, value.simple_value] for e in events for value in e.summary.value if value.tag == tag]


def receiver(tf):
    def receive():
        fed = {"x": tf.placeholder(tf.float32, [None, 2])}
        return tf.estimator.export.ServingInputReceiver(fed, fed)

    return receive


def served(tf, folder, key="serving_default", **feeds):
    with tf.Graph().as_default(), tf.Session() as session:
        signatures = tf.saved_model.loader.load(session, ["serve"], folder).signature_def
        inputs, outputs = signatures[key].inputs, signatures[key].outputs
        found = session.run({k: outputs[k].name for k in outputs}, {inputs[k].name: v for k, v in feeds.items()})
    return {name: signatures[name].method_name for name in signatures}, found


def raised(function):
    try:
        function()
    except Exception as error:
        return type(error).__name__


@scenario(ON_BOTH)
def trains_resumes_evaluates_and_predicts(tf, folder):
    settings = {"save_checkpoints_steps": 2, "keep_checkpoint_max": 3, "save_summary_steps": 3}
    first = weights(estimator(tf, folder, **settings).train(batches(tf, 2)))
    model = estimator(tf, folder, **settings).train(batches(tf, None), steps=2).train(batches(tf, None), max_steps=9)
    model.train(batches(tf, None), max_steps=4)
    results = model.evaluate(batches(tf)), model.evaluate(batches(tf), steps=1, name="short")
    whole = model.predict(batches(tf), ["classes"], yield_single_examples=False)
    tf.summary.FileWriterCache.clear()
    written = summaries(tf, folder, "loss"), summaries(tf, model.eval_dir("short"), "accuracy")
    predictions = list(model.predict(batches(tf, labels=None))), list(whole)
    return first, weights(model), results, predictions, steps_saved(tf, folder), written


@scenario(ON_BOTH)
def reads_datasets(tf, folder):
    def input_fn(mode, params):
        return tf.data.Dataset.from_tensor_slices(({"x": X * params["rate"]}, Y)).batch(4 if mode == "train" else 5)

    def model_fn(features, labels, mode, params):
        with tf.variable_scope("", initializer=tf.constant_initializer([0.1, 0.2, 0.4, 0.3])):
            return tf.estimator.EstimatorSpec(mode, *network(tf, features["x"], labels))

    model = tf.estimator.Estimator(model_fn, folder, params={"rate": 2}).train(input_fn)
    return model.evaluate(input_fn), list(model.predict(input_fn))


@scenario(ON_BOTH)
def input_functions(tf, folder):
    def all_of(input_fn):
        with tf.Graph().as_default():
            tensors, found = input_fn(), []
            with tf.train.MonitoredSession() as session:
                while not session.should_stop():
                    found.append(session.run(tensors))
        return found

    arrays, frames = tf.estimator.inputs.numpy_input_fn, tf.estimator.inputs.pandas_input_fn
    frame = pd.DataFrame({"size": X[:, 0], "word": list("abcdéfg"), "count": Y})
    return (
        [all_of(arrays(Y, None, size, epochs, False)) for size, epochs in [(2, 2), (9, 2), (16, 3)]],
        all_of(arrays({"x": X, "s": np.array(list("abcdefg"))}, {"y": Y}, 4, 1, False)),
        all_of(frames(frame[["size", "word"]], frame["count"], 4, 1, False)),
        all_of(frames(frame[["word"]], frame[["count", "size"]], 8, 1, False)),
        sorted(np.concatenate(all_of(arrays(np.arange(7), None, 3, 2, True)))),
        sum(map(len, all_of(arrays(Y, None, 7, 1, False, num_threads=2)))),
    )


@scenario(ON_BOTH)
def evaluates_and_exports_while_training(tf, folder):
    model = estimator(tf, folder, save_checkpoints_steps=2)
    kinds = tf.estimator.LatestExporter, tf.estimator.FinalExporter
    exporters = [kinds[0]("latest", receiver(tf), exports_to_keep=2), kinds[1]("final", receiver(tf))]
    evaluation = tf.estimator.EvalSpec(batches(tf), None, exporters=exporters, throttle_secs=0)
    results, exports = tf.estimator.train_and_evaluate(model, tf.estimator.TrainSpec(batches(tf, None), 5), evaluation)
    counts = [len(os.listdir(folder + "/export/" + name)) for name in ("latest", "final")]
    return results, counts, summaries(tf, model.eval_dir(), "loss"), served(tf, exports[1], x=X)


@scenario(ON_1_15)
def stops_early(tf, folder):
    hooks, found = tf.estimator.experimental, []
    for make, metric, limit in [(hooks.stop_if_lower_hook, "loss", 0.9), (hooks.stop_if_no_increase_hook, "loss", 2)]:
        model = estimator(tf, tempfile.mkdtemp(dir=folder), save_checkpoints_steps=2)
        os.makedirs(model.eval_dir())
        hook = make(model, metric, limit, run_every_secs=None, run_every_steps=1)
        training = tf.estimator.TrainSpec(batches(tf, None), 12, [hook])
        evaluation = tf.estimator.EvalSpec(batches(tf), throttle_secs=0)
        found.append(tf.estimator.train_and_evaluate(model, training, evaluation)[0])
    return found


@scenario(ON_BOTH)
def exports_for_examples(tf, folder):
    out = tf.estimator.export

    def model_fn(features, labels, mode):
        predictions, loss, step = network(tf, features["x"], labels)
        scores = predictions["probabilities"]
        outputs = {"serving_default": out.ClassificationOutput(scores), "size": out.RegressionOutput(scores[:, :1])}
        return tf.estimator.EstimatorSpec(
            mode, predictions, loss, step, None, dict(outputs, all=out.PredictOutput(scores))
        )

    model = tf.estimator.Estimator(model_fn, folder, tf.estimator.RunConfig(tf_random_seed=1)).train(batches(tf))
    spec = tf.estimator.classifier_parse_example_spec([tf.feature_column.numeric_column("x", 2)], "y", tf.int64, 0)
    parsing = out.build_parsing_serving_input_receiver_fn(spec)
    first = model.export_saved_model(folder + "/export", parsing, {"notes/a": folder + "/checkpoint"})
    raw = out.build_raw_serving_input_receiver_fn({"x": tf.constant(X)})
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend([1, -2])
    second = served(tf, model.export_savedmodel(folder + "/raw", raw), "all", x=X[:1])
    return (
        served(tf, first, inputs=[example.SerializeToString()]),
        second,
        os.listdir(first + b"/assets.extra/notes"),
        sorted(spec),
    )


@scenario(ON_1_15)
def starts_warm(tf, folder):
    source = estimator(tf, folder + "/source").train(batches(tf)).model_dir
    for name, words in [("old", "a\nb\n"), ("new", "b\nc\n")]:
        with open(folder + "/" + name, "w") as file:
            file.write(words)

    def moved(axis):
        info = tf.estimator.VocabInfo(folder + "/new", 2, 0, folder + "/old", -1, tf.ones_initializer(), axis)
        return tf.estimator.WarmStartSettings(source, None, {"top/kernel": info})

    starts = [source, tf.estimator.WarmStartSettings(source, "top/bias"), moved(0), moved(1)]
    starts.append(
        tf.estimator.WarmStartSettings(source, ["top/bias:", "global"], None, {"top/bias": "top/bias/Momentum"})
    )
    return [weights(estimator(tf, tempfile.mkdtemp(dir=folder), start).train(batches(tf), steps=1)) for start in starts]


@scenario(ON_1_15)
def starts_parts_warm(tf, folder):
    source = estimator(tf, folder).train(batches(tf)).model_dir
    for name, words in [("old", "a\nb\n"), ("new", "b\nc\na\n")]:
        with open(folder + "/" + name, "w") as file:
            file.write(words)
    with tf.Graph().as_default(), tf.Session() as session:
        with tf.variable_scope("", partitioner=tf.fixed_size_partitioner(2)):
            parts = [tf.get_variable(name, shape) for name, shape in [("top/kernel", [2, 2]), ("a/bias", [2])]]
            parts.append(tf.get_variable("words", [4, 2]))
        info = tf.train.VocabInfo(folder + "/new", 3, 1, folder + "/old")
        tf.train.warm_start(source, ["top", "words"], {"words": info}, {"words": "top/kernel"})
        tf.train.init_from_checkpoint(source, {"top/": "a/"})
        session.run(tf.global_variables_initializer())
        return session.run([list(variable) for variable in parts])


@scenario(ON_1_15)
def extends_estimators(tf, folder):
    model = estimator(tf, folder)
    hook = tf.estimator.experimental.InMemoryEvaluatorHook(
        model, lambda: tf.data.Dataset.from_tensors(({"x": X}, Y)), every_n_iter=2
    )
    model.train(batches(tf), [hook])
    during = summaries(tf, model.eval_dir(), "loss")
    more = tf.estimator.add_metrics(
        model, lambda features, labels: {"x": tf.metrics.mean(features["x"], labels[:, None])}
    )
    forwarded = next(tf.contrib.estimator.forward_features(model, "x").predict(batches(tf)))
    answer = tf.contrib.predictor.from_estimator(model, receiver(tf))({"x": X[:1]})
    with tf.Graph().as_default(), tf.Session() as session:
        v = tf.Variable([3.0, 4.0])
        step = tf.contrib.estimator.clip_gradients_by_norm(tf.train.GradientDescentOptimizer(1), 2).minimize(v * v)
        session.run(v.initializer), session.run(step)
        return during, more.evaluate(batches(tf)), forwarded, answer, session.run(v)


@scenario(ON_BOTH)
def does_without_a_tpu(tf, folder):
    tpu, seen = tf.estimator.tpu, []

    def model_fn(features, labels, mode, params):
        seen.append([mode, params["batch_size"], params["use_tpu"], params["own"]])
        w = tf.get_variable("w", [], initializer=tf.ones_initializer())
        loss = tf.reduce_mean(tf.square(w * features - 1))
        step = tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_global_step())
        metrics = (lambda x: {"mean": tf.metrics.mean(x)}), [w * features]
        return tpu.TPUEstimatorSpec(mode, {"y": w * features}, loss, step, metrics, scaffold_fn=tf.train.Scaffold)

    def input_fn(params):
        return tf.data.Dataset.from_tensor_slices(X).batch(params["batch_size"])

    sharing = tpu.TPUConfig(100, 8, per_host_input_for_training=tpu.InputPipelineConfig.PER_HOST_V2)
    config = tpu.RunConfig(sharing, cluster=None, master=None, model_dir=folder, save_checkpoints_steps=10)
    model = tpu.TPUEstimator(model_fn, None, config, {"own": 1}, False, 2, 3, 4).train(input_fn, max_steps=3)
    return model.evaluate(input_fn, 2), list(model.predict(input_fn)), seen


@scenario(ON_1_15)
def refuses_what_is_wrong(tf, folder):
    kinds, model = tf.estimator, estimator(tf, folder)
    attempts = [
        lambda: model.train(batches(tf), steps=1, max_steps=1),
        lambda: model.train(batches(tf), steps=0),
        lambda: model.train(batches(tf), hooks=[print]),
        lambda: model.train(batches(tf, labels=Y[:3])),
        lambda: model.get_variable_names(),
        lambda: model.export_saved_model(folder, receiver(tf)),
        lambda: next(model.predict(batches(tf), ["nothing"])),
        lambda: kinds.Estimator(lambda x: None),
        lambda: kinds.Estimator(lambda features: None, params={}),
        lambda: kinds.Estimator(lambda features: None, folder).train(batches(tf)),
        lambda: kinds.Estimator(lambda features, labels: None, folder).train(batches(tf)),
        lambda: kinds.Estimator(lambda features, labels, mode: kinds.EstimatorSpec(mode), folder).train(batches(tf)),
        lambda: kinds.Estimator(lambda features: None, folder, kinds.RunConfig(folder + "/other")),
        lambda: kinds.RunConfig(save_checkpoints_steps=1, save_checkpoints_secs=1),
        lambda: kinds.RunConfig().replace(is_chief=False),
        lambda: kinds.inputs.numpy_input_fn(X),
        lambda: kinds.EvalSpec(batches(tf), exporters=[kinds.FinalExporter("a", receiver(tf))] * 2),
    ]
    return [raised(attempt) for attempt in attempts], kinds.RunConfig().replace(
        save_checkpoints_steps=3
    ).save_checkpoints_secs


def learner(tf, folder, **settings):
    def model_fn(x, y, mode, params):
        return tf.contrib.learn.ModelFnOps(mode, *network(tf, x, y, params["rate"]))

    config = tf.contrib.learn.RunConfig(tf_random_seed=3, **settings)
    return tf.contrib.learn.Estimator(model_fn, folder, config, {"rate": 0.3})


@scenario(ON_1_15)
def fits_arrays(tf, folder):
    learn, model = tf.contrib.learn, learner(tf, folder)
    untrained = raised(lambda: model.predict(X)), raised(lambda: model.fit(X, Y, batches(tf)))
    model.fit(X, Y, steps=4, batch_size=3).partial_fit(X, pd.Series(Y))
    metrics = {
        "new": learn.MetricSpec(tf.metrics.recall, "classes"),
        "old": learn.MetricSpec(tf.contrib.metrics.streaming_precision, "classes"),
    }
    bare = {("bare", "classes"): tf.contrib.metrics.streaming_accuracy, ("swapped", "classes"): tf.metrics.recall}
    results = model.evaluate(X, Y, batch_size=4, steps=10, metrics=metrics), model.evaluate(X, Y, metrics=bare)
    constant = list(model.predict(input_fn=lambda: tf.constant(X[:2]), outputs=["classes"]))
    predictions = list(model.predict(X, batch_size=4)), model.predict(X, as_iterable=False), constant
    wrapped = learn.SKCompat(model).fit(X, Y[:, None], 5, steps=2)
    columns = learn.infer_real_valued_columns_from_input(X)
    inferred = [[column.column_name, column.dimension, column.dtype.name] for column in columns]
    return untrained, results, predictions, wrapped.score(X, Y), wrapped.predict(X, 2), weights(model), inferred


@scenario(ON_1_15)
def fits_the_oldest_forms(tf, folder):
    def model_fn(x, y):
        guess = tf.reduce_sum(x["a"] * tf.get_variable("w", [2], initializer=tf.zeros_initializer()), 1)
        loss = tf.reduce_mean(tf.square(guess - y))
        return guess, loss, tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())

    model = tf.contrib.learn.Estimator(model_fn, folder, feature_engineering_fn=lambda x, y: ({"a": x * 2}, y))
    model.fit(iter(X), iter(Y.astype(np.float32)), batch_size=2, steps=30)
    return weights(model), list(model.predict(X)), list(model.predict(iter(X), batch_size=3))


@scenario(ON_1_15)
def monitors(tf, folder):
    kinds, calls = tf.contrib.learn.monitors, []

    class Every(kinds.EveryN):
        def every_n_step_begin(self, step):
            return ["top/bias:0"]

        def every_n_step_end(self, step, outputs):
            calls.append([step, list(outputs)])

        def every_n_post_step(self, step, session):
            calls.append(step)

    capture = kinds.CaptureVariable("sparse_softmax_cross_entropy_loss/value:0", 3)
    validation = kinds.ValidationMonitor(X, 1 - Y, every_n_steps=2, early_stopping_rounds=3, check_interval_secs=None)
    model = learner(tf, folder, save_checkpoints_steps=2)
    model.fit(X, Y, steps=30, monitors=[Every(3, 2), capture, validation, kinds.PrintTensor(["top/bias"])])
    best = validation.early_stopped, validation.best_step, validation.best_value
    stopped = model.get_variable_value("global_step")
    model.fit(X, Y, monitors=[kinds.StopAtStep(2), kinds.LoggingTrainable()])
    return calls, sorted(capture.values.items()), best, stopped, model.get_variable_value("global_step")


@scenario(ON_1_15)
def experiments(tf, folder):
    learn = tf.contrib.learn
    strategy = learn.make_export_strategy(receiver(tf))

    def experiment(output_dir):
        inputs = batches(tf, None), batches(tf)
        return learn.Experiment(estimator(tf, output_dir), *inputs, train_steps=4, export_strategies=strategy)

    results, [export] = learn.learn_runner.run(experiment, folder + "/first")
    turns = learn.Experiment(
        estimator(tf, folder + "/second"), batches(tf, None), batches(tf), train_steps=4, train_steps_per_iteration=2
    )
    return results, served(tf, export, x=X[:1]), turns.continuous_train_and_eval()[0]


@scenario(ON_1_15)
def learners_export_for_examples_and_read_frames(tf, folder):
    learn = tf.contrib.learn

    def model_fn(features, labels, mode):
        predictions, loss, step = network(tf, features["x"], labels)
        heads = {"head": (learn.ProblemType.CLASSIFICATION, predictions)}
        return learn.ModelFnOps(mode, predictions, loss, step, output_alternatives=heads)

    model = learn.Estimator(model_fn, folder, learn.RunConfig(tf_random_seed=1))
    model.fit(input_fn=learn.io.numpy_input_fn({"x": X}, Y, shuffle=False))
    model = learn.Estimator(model_fn, folder)
    parsing = learn.build_parsing_serving_input_fn({"x": tf.FixedLenFeature([2], tf.float32, [1, 2])})
    answer = served(tf, model.export_savedmodel(folder + "/export", parsing), inputs=[b""])[1]["scores"]
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 3]})
    extracted = learn.extract_pandas_data(frame)
    return (
        answer,
        extracted,
        learn.extract_pandas_labels(frame[["a"]]),
        raised(lambda: learn.extract_pandas_labels(frame)),
    )


def goes_on_with(tf, folder):
    model = estimator(tf, folder)
    return model.evaluate(batches(tf)), weights(model.train(batches(tf))), steps_saved(tf, folder)


@scenario(ON_1_15)
def several_heads(tf, folder):
    more = tf.contrib.estimator
    head = more.multi_head([more.binary_classification_head(name="a"), more.regression_head(name="b")], [1.0, 0.5])
    model = tf.estimator.LinearEstimator(head, [tf.feature_column.numeric_column("x", 2)], folder)
    read = batches(tf, labels={"a": Y, "b": X[:, 0]})
    first = next(model.train(read).predict(read))
    signatures, found = served(tf, model.export_saved_model(folder, receiver(tf)), "predict", x=X[:1])
    return model.evaluate(read), {" ".join(key): first[key] for key in first}, signatures, found


@scenario(ON_1_15)
def one_tower_on_a_generator(tf, folder):
    def model_fn(features, labels, mode):
        logits = tf.layers.dense(features["x"], 2, kernel_initializer=tf.zeros_initializer())
        loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
        optimizer = tf.contrib.estimator.TowerOptimizer(tf.train.GradientDescentOptimizer(0.5))
        return tf.estimator.EstimatorSpec(mode, None, loss, optimizer.minimize(loss, tf.train.get_global_step()))

    def rows():
        for x, y in zip(X, Y):
            yield {"x": x, "y": y}

    read = tf.contrib.learn.io.generator_input_fn(rows, "y", 3, None, shuffle=False)
    model = tf.estimator.Estimator(tf.contrib.estimator.replicate_model_fn(model_fn), folder)
    text = tf.contrib.learn.preprocessing.ByteProcessor(4)
    codes = list(text.fit_transform(["é", "longer"]))
    return model.train(read, steps=4).evaluate(read, 2), codes, list(text.reverse(codes))


@scenario(ON_BOTH)
def keras_metrics(tf, folder):
    def more(labels, predictions):
        metric = tf.keras.metrics.MeanAbsoluteError()
        metric.update_state(labels, predictions["probabilities"][:, 1])
        return {"error": metric}

    return tf.estimator.add_metrics(estimator(tf, folder), more).train(batches(tf)).evaluate(batches(tf))


def plain(value):
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items())}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return round(value, 6) if isinstance(value, float) else value.decode() if isinstance(value, bytes) else value


def record():
    import tensorflow

    tf, release = tensorflow.compat.v1, tensorflow.__version__.rpartition(".")[0]
    chosen = [(one, tf) for one in ON_BOTH] + [(one, tensorflow) for one in ON_1_15 if release == "1.15"]
    found = {function.__name__: plain(function(module, tempfile.mkdtemp())) for function, module in chosen}
    if release == "1.15":
        folder, kept = tempfile.mkdtemp(), os.path.join(HERE, "model")
        estimator(tf, folder, keep_checkpoint_max=1).train(batches(tf))
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(folder, kept, ignore=shutil.ignore_patterns("events*", "*.meta", "*.pbtxt"))
        found["goes_on_with"] = plain(goes_on_with(tf, folder))
    with open(os.path.join(HERE, release + ".json"), "w") as file:
        file.write("{\n" + ",\n".join(json.dumps(k) + ": " + json.dumps(v) for k, v in found.items()) + "\n}\n")


if __name__ == "__main__":
    record()
