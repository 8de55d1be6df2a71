"""The part of `keras.backend` for connectionist temporal classification, on probabilities with the batch first."""

from typing import Any

from stillflow.api.keras import backend
from stillflow.api.keras.backend_math import public, tf


def _logits(y_pred: Any) -> Any:
    return tf.log(tf.transpose(y_pred, [1, 0, 2]) + backend.epsilon())


def _lengths(lengths: Any) -> Any:
    return tf.cast(tf.reshape(lengths, [-1]), tf.int32)


@public
def ctc_label_dense_to_sparse(labels: Any, label_lengths: Any) -> Any:
    """The first labels of each row, as a sparse tensor."""
    shape = tf.shape(labels, out_type=tf.int64)
    places = tf.where(tf.sequence_mask(_lengths(label_lengths), tf.shape(labels)[1]))
    return tf.SparseTensor(places, tf.gather_nd(labels, places), shape)


@public
def ctc_batch_cost(y_true: Any, y_pred: Any, input_length: Any, label_length: Any) -> Any:
    """A column of each example's loss."""
    labels = ctc_label_dense_to_sparse(tf.cast(y_true, tf.int32), label_length)
    return tf.expand_dims(tf.nn.ctc_loss(labels, _logits(y_pred), _lengths(input_length)), 1)


@public
def ctc_decode(y_pred: Any, input_length: Any, greedy: bool = True, beam_width: int = 100, top_paths: int = 1) -> Any:
    """The best labellings, padded with -1, and their scores."""
    given = _logits(y_pred), _lengths(input_length)
    paths, scores = (
        tf.nn.ctc_greedy_decoder(*given) if greedy else tf.nn.ctc_beam_search_decoder(*given, beam_width, top_paths)
    )
    return [tf.sparse.to_dense(path, -1) for path in paths], scores
