"""Programs that use distribution strategies. Run by real TensorFlow 1.15 or 2.0, this records their results."""

import json
import tempfile
from pathlib import Path

import numpy as np

CASES = {"1.15": {}, "2.0": {}}
CPUS = ["/cpu:0", "/cpu:1", "/cpu:2"]


def case(release):
    return lambda function: CASES[release].setdefault(function.__name__, function)


def wave(*shape):
    return np.sin(np.arange(np.prod(shape)) * 1.7 + len(shape)).reshape(shape).astype("float32")


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if value is None or isinstance(value, str):
        return value
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value).tolist()


def error(function):
    try:
        function()
    except Exception as raised:
        return type(raised).__name__
    return None


def network(tf, *middle):
    layers, start = tf.keras.layers, tf.constant_initializer
    first = layers.Dense(4, "tanh", kernel_initializer=start(wave(3, 4)), input_shape=[3])
    decay = tf.keras.regularizers.l2(0.01)
    last = layers.Dense(1, kernel_initializer=start(wave(4, 1)), kernel_regularizer=decay)
    return tf.keras.Sequential([first, *middle, last])


def batches(tf, count, size):
    return tf.data.Dataset.from_tensor_slices((wave(count, 3), wave(count, 1) ** 2)).batch(size)


@case("2.0")
def contexts(tf):
    def seen():
        context = tf.distribute.get_replica_context()
        number = context and context.replica_id_in_sync_group
        sync = tf.distribute.get_strategy().num_replicas_in_sync
        return tf.distribute.has_strategy(), tf.distribute.in_cross_replica_context(), sync, number

    found = [seen()]
    for strategy in tf.distribute.MirroredStrategy(CPUS[:2]), tf.distribute.OneDeviceStrategy("/cpu:0"):
        inside = []
        with strategy.scope():
            found += [seen(), tf.distribute.get_strategy() is strategy, strategy.extended.worker_devices]
            found.append(error(lambda: tf.distribute.MirroredStrategy(CPUS).scope().__enter__()))
        strategy.experimental_run_v2(lambda inside=inside: inside.append(seen()))
        found.append(inside)
    default = tf.distribute.get_strategy()
    return found, default.experimental_run_v2(lambda x: x + 1, [1]), default.reduce("MEAN", tf.constant([1.0, 4.0]), 0)


@case("2.0")
def wrong_devices(tf):
    return error(lambda: tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:0"]))


@case("2.0")
def splitting(tf):
    found = []
    for count in 2, 3:
        strategy = tf.distribute.MirroredStrategy(CPUS[:count])
        for size, total, drop in (6, 13, False), (6, 16, False), (5, 12, False), (4, 9, True), (1, 2, False):
            dataset = tf.data.Dataset.range(total).map(lambda x: {"x": x}).batch(size, drop)
            parts = strategy.experimental_distribute_dataset(dataset)
            found.append([strategy.experimental_local_results(part["x"]) for part in parts])
    return found


@case("1.15")
def splitting_in_a_graph(tf):
    found, strategy = [], tf.distribute.MirroredStrategy(CPUS)
    for size, total, drop in (6, 16, False), (4, 9, True), (1, 2, False):
        iterator = strategy.make_dataset_iterator(tf.data.Dataset.range(total).batch(size, drop))
        parts = strategy.unwrap(iterator.get_next())
        with tf.Session(config=tf.ConfigProto(device_count={"CPU": 3})) as session:
            session.run(iterator.initialize())
            while not error(lambda parts=parts: found.append(session.run(parts))):
                pass
    return found


@case("2.0")
def datasets_from_a_function(tf):
    def make(context):
        assert (context.num_input_pipelines, context.input_pipeline_id) == (1, 0)
        return tf.data.Dataset.range(9).batch(context.get_per_replica_batch_size(4))

    strategy = tf.distribute.MirroredStrategy(CPUS[:2])
    parts = strategy.experimental_distribute_datasets_from_function(make)
    return [strategy.experimental_local_results(part) for part in parts]


@case("2.0")
def reducing(tf):
    strategy = tf.distribute.MirroredStrategy(CPUS[:2])

    def step(x):
        context = tf.distribute.get_replica_context()
        merged = context.merge_call(
            lambda s, y, scale: s.reduce("SUM", y, None) * scale, [tf.reduce_max(x)], {"scale": 2}
        )
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = context.all_reduce(tf.distribute.ReduceOp.SUM, tf.reduce_sum(x * x))
        total = total, tape.gradient(total, x)
        averages = tf.nn.compute_average_loss(x[:, 0]), tf.nn.compute_average_loss(x[:, 0], global_batch_size=8)
        return [x, tf.reduce_sum(x, 0), merged, *total, *averages, tf.nn.scale_regularization_loss(x)]

    x, _ = next(iter(strategy.experimental_distribute_dataset(batches(tf, 5, 6))))
    results = strategy.experimental_run_v2(step, [x])
    reduced = [strategy.reduce(op, results[1], axis) for op, axis in [("SUM", None), ("mean", None), ("SUM", 0)]]
    reduced += [strategy.reduce(op, x, 0) for op in (tf.distribute.ReduceOp.SUM, tf.distribute.ReduceOp.MEAN)]
    alike = [
        strategy.reduce("MEAN", tf.constant(3.0), None),
        error(lambda: strategy.reduce("SUM", tf.constant(3.0), None)),
    ]
    return [strategy.experimental_local_results(result) for result in results], reduced, alike


@case("2.0")
def variables(tf):
    strategy, found = tf.distribute.MirroredStrategy(CPUS[:2]), []

    def amount():
        return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32) * 3 + 1

    for when in tf.VariableSynchronization.ON_WRITE, tf.VariableSynchronization.ON_READ:
        for how in "SUM", "MEAN", "ONLY_FIRST_REPLICA":
            with strategy.scope():
                v = tf.Variable(0.0, False, synchronization=when, aggregation=tf.VariableAggregation[how])
            for method in v.assign_add, v.assign, v.assign_sub:
                strategy.experimental_run_v2(lambda method=method: (method(amount()), None)[1])
                with strategy.scope():
                    found.append(v.read_value())
    with strategy.scope():
        mirrored = tf.Variable(1.0)
    outside, made = tf.Variable(1.0), []
    strategy.experimental_run_v2(lambda: (outside.assign_add(amount()), made.append(tf.Variable(amount())))[1])
    refused = error(lambda: strategy.experimental_run_v2(lambda: mirrored.assign_add(1.0)))
    return found, outside, refused, made[0] is made[1], len(strategy.experimental_local_results(mirrored))


def custom_loop(tf, strategy, wrap, *middle, count=18):
    with strategy.scope():
        model, optimizer = network(tf, *middle), tf.keras.optimizers.SGD(0.1, 0.9)
        metric = tf.keras.metrics.MeanAbsoluteError()
        squared = tf.keras.losses.MeanSquaredError("none")

    def step(x, y):
        with tf.GradientTape() as tape:
            output = model(x, training=True)
            loss = tf.nn.compute_average_loss(squared(y, output), global_batch_size=6)
            loss += tf.nn.scale_regularization_loss(tf.add_n(model.losses))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
        metric.update_state(y, output)
        return loss

    @wrap
    def train(batch):
        return strategy.reduce(tf.distribute.ReduceOp.SUM, strategy.experimental_run_v2(step, args=batch), axis=None)

    with strategy.scope():
        losses = [train(batch) for batch in strategy.experimental_distribute_dataset(batches(tf, count, 6))]
        return losses, model.get_weights(), metric.result(), optimizer.iterations


@case("2.0")
def eager_loop(tf):
    return custom_loop(tf, tf.distribute.MirroredStrategy(CPUS), lambda f: f, count=17)


@case("2.0")
def traced_loop_with_batch_norm(tf):
    strategy = tf.distribute.MirroredStrategy(CPUS[:2], cross_device_ops=tf.distribute.ReductionToOneDevice())
    return custom_loop(tf, strategy, tf.function, tf.keras.layers.BatchNormalization(momentum=0.5))


@case("2.0")
def traced_loop_with_an_empty_replica(tf):
    return custom_loop(tf, tf.distribute.MirroredStrategy(CPUS[:2]), tf.function, count=7)


@case("2.0")
def one_device(tf):
    return custom_loop(tf, tf.distribute.OneDeviceStrategy("/cpu:0"), tf.function)


@case("2.0")
def gradients_are_summed_in_a_traced_epoch(tf):
    strategy = tf.distribute.MirroredStrategy(CPUS[:2])
    with strategy.scope():
        table, optimizer = tf.Variable(wave(5, 2)), tf.keras.optimizers.SGD(0.5, 0.5)

    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.gather(table, ids % 5) ** 2)
        optimizer.apply_gradients([(tape.gradient(loss, table), table)])
        return loss

    @tf.function
    def epoch(dataset):
        total = 0.0
        for ids in dataset:
            total += strategy.reduce("MEAN", strategy.experimental_run_v2(step, [ids]), None)
        return total

    @tf.function
    def once(iterator):
        return strategy.experimental_run_v2(step, [next(iterator)])

    with strategy.scope():
        dataset = strategy.experimental_distribute_dataset(tf.data.Dataset.range(16).batch(8))
        return epoch(dataset), strategy.experimental_local_results(once(iter(dataset))), table


@case("2.0")
def mistakes(tf):
    strategy = tf.distribute.MirroredStrategy(CPUS[:2])

    def lopsided():
        context = tf.distribute.get_replica_context()
        if int(context.replica_id_in_sync_group):
            context.merge_call(lambda _: None)

    def averaged():
        return tf.keras.losses.MeanSquaredError()([[1.0]], [[2.0]])

    steps = lopsided, averaged, lambda: 1 / 0, lambda: strategy.reduce("SUM", tf.constant(1.0), None)
    return [error(lambda step=step: strategy.experimental_run_v2(step)) for step in steps]


def keras_fit(tf, strategy, count=12, size=4):
    with strategy.scope():
        model = network(tf)
        model.compile(tf.keras.optimizers.SGD(0.1), "mse", ["mae"])
    history = model.fit(batches(tf, count, size), epochs=2, verbose=0).history
    rows = 2 * strategy.num_replicas_in_sync
    return history, model.get_weights(), model.predict(wave(rows, 3), batch_size=rows)


@case("2.0")
def keras(tf):
    return keras_fit(tf, tf.distribute.MirroredStrategy(CPUS[:2]))


@case("2.0")
def keras_with_uneven_batches(tf):
    shares = (2, 7, 4), (2, 6, 3), (2, 9, 4), (3, 10, 5)
    return [keras_fit(tf, tf.distribute.MirroredStrategy(CPUS[:replicas]), *sizes) for replicas, *sizes in shares]


def estimator(tf, model_fn, count=24, strategy=None, **options):
    strategy = strategy or tf.distribute.MirroredStrategy(CPUS[:2])
    config = tf.estimator.RunConfig(
        train_distribute=strategy, session_config=tf.compat.v1.ConfigProto(device_count={"CPU": 3}), **options
    )

    def inputs():
        return batches(tf, count, 4).map(lambda x, y: ({"x": x}, y))

    class Losses(tf.estimator.SessionRunHook):
        def before_run(self, _):
            return tf.estimator.SessionRunArgs(tf.compat.v1.get_collection("losses")[-1])

        def after_run(self, _, values):
            losses.append(values.results)

    losses = []
    with tempfile.TemporaryDirectory() as folder:
        if model_fn:
            model = tf.estimator.Estimator(model_fn, folder, config)
        else:
            model = tf.estimator.LinearRegressor([tf.feature_column.numeric_column("x", 3)], folder, config=config)
        model.train(inputs, [Losses()])
        values = {name: model.get_variable_value(name) for name in model.get_variable_names() if "replica" not in name}
        return losses, values, model.evaluate(inputs, steps=2)


def layered(tf, loss_of):
    def model_fn(features, labels, mode):
        start = tf.constant_initializer
        x = tf.layers.dense(tf.reshape(features["x"], [-1, 3]), 4, tf.tanh, kernel_initializer=start(wave(3, 4)))
        x = tf.layers.batch_normalization(x, momentum=0.5, training=mode == "train")
        output = tf.keras.layers.Dense(1, kernel_initializer=start(wave(4, 1)), name="top")(x) + tf.Variable(0.5)
        loss = loss_of(labels, output)
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            step = tf.train.MomentumOptimizer(0.02, 0.9).minimize(loss, tf.train.get_global_step())
        metrics = {"error": tf.metrics.mean_absolute_error(labels, output)}
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step, eval_metric_ops=metrics)

    return model_fn


@case("1.15")
def estimator_with_a_mean(tf):
    return estimator(tf, layered(tf, tf.losses.mean_squared_error))


@case("1.15")
def estimator_with_a_sum(tf):
    def loss(labels, output):
        return tf.losses.mean_squared_error(labels, output, reduction=tf.losses.Reduction.SUM)

    strategy = tf.contrib.distribute.MirroredStrategy(CPUS)
    return estimator(tf, layered(tf, loss), strategy=strategy)


@case("1.15")
def estimator_with_a_batch_left_over(tf):
    # The rest depends on how far the first replica got with that batch.
    return estimator(tf, layered(tf, lambda labels, output: tf.reduce_sum((labels - output) ** 2)), 20)[0]


@case("1.15")
def estimator_that_evaluates_in_replicas(tf):
    return estimator(
        tf, layered(tf, tf.losses.mean_squared_error), eval_distribute=tf.distribute.MirroredStrategy(CPUS[:2])
    )


@case("1.15")
def estimator_from_keras(tf):
    model = network(tf)
    model.compile(tf.keras.optimizers.SGD(0.1), "mse", ["mae"])
    config = tf.estimator.RunConfig(
        train_distribute=tf.distribute.MirroredStrategy(CPUS[:2]),
        session_config=tf.ConfigProto(device_count={"CPU": 3}),
    )
    with tempfile.TemporaryDirectory() as folder:
        trained = tf.keras.estimator.model_to_estimator(model, model_dir=folder, config=config)
        return trained.train(lambda: batches(tf, 24, 4)).evaluate(lambda: batches(tf, 24, 4))


@case("2.0")
def canned_estimator_of_version_2(tf):
    return estimator(tf, None, 20)


@case("1.15")
def keras_in_a_graph(tf):
    tf.keras.backend.set_session(tf.Session(config=tf.ConfigProto(device_count={"CPU": 3})))
    return keras_fit(tf, tf.distribute.MirroredStrategy(CPUS[:2]))


@case("1.15")
def keras_in_a_graph_with_uneven_batches(tf):
    tf.keras.backend.set_session(tf.Session(config=tf.ConfigProto(device_count={"CPU": 3})))
    return keras_fit(tf, tf.distribute.MirroredStrategy(CPUS[:2]), 6, 3)


@case("1.15")
def session_loop(tf):
    strategy = tf.distribute.MirroredStrategy(CPUS[:2])

    def step(batch):
        x, y = batch
        w = tf.get_variable("w", initializer=wave(3, 1))
        loss = tf.reduce_mean((tf.matmul(x, w) - y) ** 2)
        with tf.control_dependencies([tf.train.AdamOptimizer(0.1).minimize(loss)]):
            return tf.identity(loss)

    with strategy.scope():
        iterator = strategy.experimental_distribute_dataset(batches(tf, 9, 4)).make_initializable_iterator()
        older = strategy.make_dataset_iterator(batches(tf, 8, 4))
        batch = iterator.get_next()
        loss = strategy.reduce(tf.distribute.ReduceOp.MEAN, strategy.experimental_run_v2(step, [batch]))
        sums = strategy.unwrap(strategy.experimental_run(lambda batch: tf.reduce_sum(batch[0]), older))
    with tf.Session(config=tf.ConfigProto(device_count={"CPU": 3})) as session:
        session.run([tf.global_variables_initializer(), iterator.initialize(), older.initialize()])
        losses = [session.run([loss, sums]) for _ in range(2)]
        last = error(lambda: losses.append(session.run(strategy.unwrap(batch[1]))))
        names = [variable.name for variable in tf.global_variables()]
        return losses, last, error(lambda: session.run(loss)), names, session.run(tf.trainable_variables())


def main():
    import tensorflow as tf

    release, settings, results = ".".join(tf.__version__.split(".")[:2]), tf.config.experimental, {}
    cpu = settings.list_physical_devices("CPU")[0]
    settings.set_virtual_device_configuration(cpu, [settings.VirtualDeviceConfiguration()] * len(CPUS))
    for name, function in CASES[release].items():
        tf.keras.backend.clear_session()
        results[name] = plain(function(tf))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    Path(__file__).with_name(f"{release}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
