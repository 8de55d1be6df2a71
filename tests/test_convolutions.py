"""What the recorded cases cannot reach: forms that TensorFlow's CPU refuses, large sizes, and vanished releases."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stillflow as tf
from stillflow.ops import correlation, fft_convolution, xla_correlation
from stillflow.ops.windows import Slide


def sample(*shape):
    return np.random.RandomState(len(shape) + sum(shape)).randn(*shape)


def run(function, *arrays):
    """The result, and the gradients of its product with `sample`."""
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = [tf.placeholder(array.dtype, array.shape) for array in arrays]
        y = function(*inputs)
        gradients = tf.gradients(y, inputs, sample(*y.shape.as_list()).astype(arrays[0].dtype))
        return session.run([y, *gradients], dict(zip(inputs, arrays, strict=True)))


def windows(shape, sizes, strides, dilations, padding):
    """The shape of the output, and each of its places with the cells of the window and of the input that meet there."""
    axes = []
    for length, size, stride, dilation in zip(shape, sizes, strides, dilations, strict=True):
        span = (size - 1) * dilation + 1
        starts = range(0, length if padding == "SAME" else length - span + 1, stride)
        before = max(starts[-1] + span - length, 0) // 2
        cells = [[(k, start - before + k * dilation) for k in range(size)] for start in starts]
        axes.append([[(k, i) for k, i in window if 0 <= i < length] for window in cells])
    counts = [len(axis) for axis in axes]
    meetings = {
        place: [tuple(zip(*pairs, strict=True)) for pairs in itertools.product(*map(list.__getitem__, axes, place))]
        for place in np.ndindex(*counts)
    }
    return counts, meetings


def convolve_by_hand(x, w, *steps):
    counts, meetings = windows(x.shape[1:-1], w.shape[:-2], *steps)
    y, of_x, of_w = np.zeros([len(x), *counts, w.shape[-1]]), np.zeros_like(x), np.zeros_like(w)
    weights = sample(*y.shape).astype(x.dtype)
    inputs, groups = w.shape[-2], x.shape[-1] // w.shape[-2]
    outputs = w.shape[-1] // groups
    for (place, pairs), group in itertools.product(meetings.items(), range(groups)):
        ins, outs = slice(group * inputs, (group + 1) * inputs), slice(group * outputs, (group + 1) * outputs)
        for cell, source in pairs:
            at_x, at_w, at_y = (slice(None), *source, ins), (*cell, slice(None), outs), (slice(None), *place, outs)
            y[at_y] += x[at_x] @ w[at_w]
            of_x[at_x] += weights[at_y] @ w[at_w].T
            of_w[at_w] += x[at_x].T @ weights[at_y]
    return y, of_x, of_w


def pool_by_hand(kind, x, sizes, strides, padding):
    counts, meetings = windows(x.shape[1:-1], sizes, strides, [1] * len(sizes), padding)
    y, of_x = np.zeros([len(x), *counts, x.shape[-1]]), np.zeros_like(x)
    weights = sample(*y.shape)
    for place, pairs in meetings.items():
        cells = np.stack([x[:, *source] for _, source in pairs])
        shares = np.equal.outer(range(len(cells)), cells.argmax(0)) if kind == "MAX" else cells * 0 + 1 / len(cells)
        y[:, *place] = (cells * shares).sum(0)
        for (_, source), share in zip(pairs, shares, strict=True):
            of_x[:, *source] += share * weights[:, *place]
    return y, of_x


def channels_first(function, rank):
    """The function on channels-last tensors, by way of the other data format."""
    there, back, name = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1], "NC" + "DHW"[5 - rank :]
    return lambda x, *others: tf.transpose(function(tf.transpose(x, there), *others, data_format=name), back)


def assert_close(ours, expected, tolerance=1e-9):
    for mine, theirs in zip(ours, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=tolerance * np.abs(theirs).max(), rtol=0, strict=False)


def check_convolution(axes, padding, groups, inputs, first, dtype=np.float32):
    sizes, strides, dilations, slack = zip(*axes, strict=True)
    strides = strides if max(dilations) == 1 else [1] * len(axes)
    lengths = [n + (k - 1) * d * (padding == "VALID") for k, d, n in zip(sizes, dilations, slack, strict=True)]
    x, w = sample(2, *lengths, groups * inputs), sample(*sizes, inputs, 2 * groups)

    def convolve(x, w, data_format=None):
        return tf.nn.convolution(x, w, padding, strides, dilations, data_format=data_format)

    ours = run(channels_first(convolve, x.ndim) if first else convolve, x.astype(dtype), w.astype(dtype))
    assert_close(ours, convolve_by_hand(x, w, strides, dilations, padding), 100 * np.finfo(dtype).eps)


def check_pooling(kind, axes, padding, first):
    sizes, strides, slack = zip(*axes, strict=True)
    x = sample(2, *(n + (k - 1) * (padding == "VALID") for k, n in zip(sizes, slack, strict=True)), 2).round()

    def pool(x, data_format=None):
        return tf.nn.pool(x, sizes, kind, padding, strides=strides, data_format=data_format)

    assert_close(
        run(channels_first(pool, x.ndim) if first else pool, x), pool_by_hand(kind, x, sizes, strides, padding)
    )


def axes_of(*limits):
    return st.lists(st.tuples(*(st.integers(1, limit) for limit in limits)), min_size=1, max_size=3)


PADDINGS = st.sampled_from(["SAME", "VALID"])


def test_convolutions_match_the_definition(executor):
    @settings(max_examples=12 if executor == "xla" else 100, derandomize=True, deadline=None, database=None)
    @given(axes_of(3, 3, 2, 5), PADDINGS, st.integers(1, 3), st.integers(1, 2), st.booleans())
    def check(axes, padding, groups, inputs, first):
        check_convolution(axes, padding, groups, inputs, first)

    check()


def test_pooling_matches_the_definition(executor):
    @settings(max_examples=12 if executor == "xla" else 100, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(["MAX", "AVG"]), axes_of(4, 4, 5), PADDINGS, st.booleans())
    def check(kind, axes, padding, first):
        check_pooling(kind, axes, padding, first)

    check()


def test_doubles_keep_their_precision(executor):
    check_convolution([(3, 2, 1, 5), (2, 3, 1, 4)], "SAME", 1, 2, False, np.float64)


@pytest.mark.parametrize("axes", [[(2, 1, 1, 4), (5, 1, 1, 1)], [(4, 2, 1, 2), (2, 1, 1, 3)], [(3, 1, 1, 1)] * 3])
def test_windows_as_long_as_the_input(axes, executor):
    check_convolution(axes, "VALID", 1, 2, False)


@pytest.mark.parametrize("kind", ["MAX", "AVG"])
def test_long_pooling_windows(kind, executor):
    check_pooling(kind, [(10, 10, 23), (12, 1, 1)], "VALID", False)
    check_pooling(kind, [(10, 4, 13), (17, 1, 3)], "SAME", False)
    check_pooling(kind, [(10, 12, 30)], "SAME", False)


def test_depthwise_convolutions_with_strides_and_dilations(executor):
    check_convolution([(2, 3, 1, 5), (3, 2, 1, 4)], "SAME", 3, 1, True)
    check_convolution([(2, 1, 3, 2), (2, 1, 2, 3)], "VALID", 2, 1, False)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("axes", [[(5, 1, 1, 6), (4, 1, 1, 7)], [(3, 2, 1, 6), (2, 3, 1, 8)], [(3, 1, 2, 2)] * 2])
def test_gradients_by_fourier_transforms(axes, padding, monkeypatch):
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "xla")
    monkeypatch.setattr(fft_convolution, "pays", lambda *_: True)
    check_convolution(axes, padding, 1, 3, False)


def test_a_layer_of_the_usual_size_keeps_its_precision_and_its_exact_zeros(monkeypatch):
    x, w = sample(32, 14, 14, 32).astype(np.float32), sample(5, 5, 32, 32).astype(np.float32)
    x[:, :7] = 0
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "xla")
    ours = run(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), x, w)
    assert not ours[0][:, :5].any()
    assert_close(ours, convolve_by_hand(x.astype(float), w.astype(float), [1, 1], [1, 1], "SAME"), 5e-6)


@pytest.mark.parametrize("elements", [1, 100, 700])
def test_numpy_gives_the_same_in_chunks(elements, monkeypatch):
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "numpy")
    monkeypatch.setattr(correlation, "_CHUNK_ELEMENTS", elements)
    check_convolution([(3, 1, 1, 7), (2, 2, 1, 5)], "SAME", 1, 3, False)


@pytest.mark.parametrize("shape", [(2000, 16, 16, 4), (1, 700, 700, 4)])
def test_numpy_never_unfolds_a_whole_input(shape, monkeypatch):
    monkeypatch.setenv("STILLFLOW_EXECUTOR", "numpy")
    x = np.ones(shape, np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        fed = tf.placeholder(tf.float32, shape)
        y = tf.nn.conv2d(fed, np.ones((5, 5, 4, 1)), 1, "SAME")
        tracemalloc.start()
        assert session.run(y, {fed: x}).max() == 100
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w, **form: tf.nn.depthwise_conv2d(x, w, 2, "SAME", **form), [(2, 2, 4, 2)]),
        (lambda x, a, b, **form: tf.nn.separable_conv2d(x, a, b, 1, "VALID", **form), [(2, 1, 4, 1), (1, 1, 4, 3)]),
        (lambda x, scale, offset, **form: tf.nn.fused_batch_norm(x, scale, offset, **form)[0], [(4,), (4,)]),
        (lambda x, **form: tf.nn.pool(x, [2, 2], "MAX", "VALID", [1, 2], **form), []),
        (lambda x, **form: tf.depth_to_space(x, 2, **form), []),
        (lambda x, **form: tf.space_to_depth(x, 2, **form), []),
        (
            lambda x, w, data_format="NHWC": tf.nn.conv2d_transpose(
                x, w, [2, 4, 12, 3] if data_format == "NHWC" else [2, 3, 4, 12], 2, data_format=data_format
            ),
            [(3, 3, 3, 4)],
        ),
    ],
)
def test_channels_first_is_a_transposition(function, shapes):
    arrays = [sample(*shape) for shape in [(2, 2, 6, 4), *shapes]]
    assert_close(run(channels_first(function, 4), *arrays), run(function, *arrays))


def test_learn_layers_follow_the_training_flag():
    with tf.Graph().as_default(), tf.Session() as session:
        training, ops = tf.placeholder(tf.bool, []), tf.contrib.learn.ops
        tf.add_to_collection("IS_TRAINING", training)
        images = sample(8, 3, 3, 1).astype(np.float32)
        features = ops.conv2d(images, 2, [2, 2], batch_norm=True)
        hidden = ops.dnn(tf.reshape(features, [8, 18]), [500], tf.sigmoid, dropout=0.25)
        session.run(tf.global_variables_initializer())
        variables = {variable.op.name: variable for variable in tf.global_variables()}
        mean, gamma = (variables[f"convolution/batch_norm/{name}"] for name in ("moving_mean", "gamma"))

        assert session.run(hidden, {training: False}).all()
        assert not session.run(mean).any()
        normalized, dropped = session.run([features, hidden], {training: True})
        assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.05)
        np.testing.assert_allclose(normalized.std((0, 1, 2)), session.run(gamma), rtol=1e-2)
        raw = tf.nn.conv2d(images, variables["convolution/filters"], 1, "SAME") + variables["convolution/bias"]
        np.testing.assert_allclose(session.run(mean), 0.1 * session.run(raw).mean((0, 1, 2)), atol=1e-6)


def test_learn_dropout_is_turned_off_by_feeding_its_collection():
    with tf.Graph().as_default(), tf.Session() as session:
        y = tf.contrib.learn.ops.dropout(tf.ones([200]), 0.5)
        session.run(tf.global_variables_initializer())
        assert set(session.run(y)) == {0, 2}
        assert set(session.run(y, dict.fromkeys(tf.get_collection("dropouts"), 1.0))) == {1}


def test_gradients_in_a_loop_keep_the_only_order_of_axes_that_xla_runs_quickly_there():
    import jax

    slides = [Slide.of(2), *[Slide.of(4, 3, padding="SAME")] * 2, Slide.of(8)]

    def one_pass(_, arrays):
        return [xla_correlation.body(jax.numpy, i, arrays[1 - i], arrays[0], slides, (3, 3, 8, 8)) for i in range(2)]

    start = [np.ones((2, 4, 4, 8), np.float32), np.ones((3, 3, 8, 8), np.float32)]
    compiled = jax.jit(lambda n: jax.lax.fori_loop(0, n, one_pass, start)).lower(3).compile()
    assert set(re.findall(r"dim_labels=([^,\s]+)", compiled.as_text())) == {"b01f_01io->b01f"}
