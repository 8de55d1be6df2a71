"""Sparse ops against dense NumPy, where TensorFlow has no answer or the records would be large."""

import numpy as np
import pytest

import stillflow as tf
from tests.helpers import started


def shuffled_entries(dense, random):
    indices = random.permutation(np.argwhere(dense))
    return tf.SparseTensorValue(indices, dense[tuple(indices.T)], dense.shape)


@pytest.mark.parametrize("size", [3, 120])
@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64"])
def test_products_of_any_size_match_dense_ones(size, dtype, executor):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(dtype) for shape in [(size, size + 1), (size, 4)])
    a = a + 1j * a[::-1] if dtype == "complex64" else a
    x = tf.sparse_placeholder(dtype)
    product = started().run(tf.sparse.matmul(x, b, adjoint_a=True), {x: shuffled_entries(a, random)})
    assert product.dtype == dtype
    np.testing.assert_array_equal(product, a.conj().T @ b)


@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 1, 3), (0, 2)])
def test_ops_need_neither_a_known_rank_nor_sorted_entries(shape):
    random = np.random.default_rng(1)
    a, b = random.integers(-1, 2, (2, *shape)) * random.random((2, *shape))
    x, y = tf.sparse_placeholder(tf.float64), tf.sparse_placeholder(tf.float64)
    pairs = [
        (tf.sparse.add(x, y), a + b),
        (tf.sparse.maximum(x, y), np.maximum(a, b)),
        (tf.sparse.transpose(x), a.T),
        (tf.sparse.concat(-1, [x, y]), np.concatenate([a, b], -1)),
        (tf.sparse.reorder(x * b), a * b),
        (tf.sparse.reorder(tf.sparse.reshape(x, [-1, 1])), a.reshape(-1, 1)),
        (tf.sparse.reorder(tf.sparse.expand_dims(x, -2)), np.expand_dims(a, -2)),
        (tf.sparse.reduce_sum_sparse(x, 0, keepdims=True), a.sum(0, keepdims=True)),
    ]
    feeds = {x: shuffled_entries(a, random), y: shuffled_entries(b, random)}
    for dense, (_, expected) in zip(
        started().run([tf.sparse.to_dense(s) for s, _ in pairs], feeds), pairs, strict=True
    ):
        np.testing.assert_allclose(dense, expected, strict=True)


def test_a_shape_may_have_more_elements_than_int64_counts():
    big = 2**62
    x = tf.SparseTensor([[big - 1, 0], [1, big - 1], [1, 2]], [1.0, 2.0, 3.0], [big, big])
    total, weights = started().run([tf.sparse.add(x, x), tf.sparse.softmax(x)])
    assert total.indices.tolist() == [[1, 2], [1, big - 1], [big - 1, 0]]
    assert total.values.tolist() == [6, 4, 2]
    np.testing.assert_allclose(weights.values, [1, 1 / (1 + np.e), 1 / (1 + 1 / np.e)], rtol=1e-6)


@pytest.mark.parametrize(
    ("indices", "complaint"),
    [([[0, 0], [0, 3]], r"\[0, 3\] lies outside"), ([[1, 0], [0, 1]], "out of order"), ([[1, 0], [1, 0]], "repeated")],
)
def test_bad_indices_are_named(indices, complaint, executor):
    x = tf.sparse_placeholder(tf.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match=complaint):
        started().run(tf.sparse.to_dense(x), {x: (indices, [1, 2], [2, 3])})
