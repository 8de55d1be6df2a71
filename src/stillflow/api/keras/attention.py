"""The attention layers, which take a query, values and perhaps keys, and give weighted means of the values."""

from typing import Any

from stillflow.api.keras.backend_math import tf
from stillflow.api.keras.layer import BuiltIn
from stillflow.api.namespace import export

_IMPOSSIBLE = 1e9


class _Attention(BuiltIn):
    """With `causal`, a step attends only to itself and to earlier ones."""

    def __init__(self, use_scale: bool, **kwargs: Any) -> None:
        self.use_scale, self.causal = use_scale, kwargs.pop("causal", False)
        super().__init__(**kwargs)

    def call(self, inputs: Any, mask: Any = None) -> Any:
        if not isinstance(inputs, list) or len(inputs) not in (2, 3):
            raise ValueError(f"layer {self.name} takes a list: [query, value] or [query, value, key]")
        query_mask, value_mask = mask[:2] if mask else (None, None)
        scores = self._scores(inputs[0], inputs[-1])
        allowed = tf.linalg.band_part(tf.ones_like(scores), -1, 0) if self.causal else 1.0
        if value_mask is not None:
            allowed *= tf.cast(value_mask, scores.dtype)[..., None, :]
        means = tf.matmul(tf.nn.softmax(scores - _IMPOSSIBLE * (1 - allowed)), inputs[1])
        return means if query_mask is None else means * tf.cast(query_mask, means.dtype)[..., None]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask[0] if mask else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"causal": self.causal}


@export("keras.layers.Attention")
class Attention(_Attention):
    """Scores a query and a key by their dot product (Luong et al., 2015)."""

    def __init__(self, use_scale: bool = False, **kwargs: Any) -> None:
        super().__init__(use_scale, **kwargs)

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight("scale", (), initializer="ones") if self.use_scale else None

    def _scores(self, query: Any, key: Any) -> Any:
        scores = tf.matmul(query, key, transpose_b=True)
        return scores * self.scale if self.use_scale else scores


@export("keras.layers.AdditiveAttention")
class AdditiveAttention(_Attention):
    """Scores a query and a key by the tanh of their sum (Bahdanau et al., 2015)."""

    def __init__(self, use_scale: bool = True, **kwargs: Any) -> None:
        super().__init__(use_scale, **kwargs)

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight("scale", [self._known_size(input_shape[1], -1)]) if self.use_scale else None

    def _scores(self, query: Any, key: Any) -> Any:
        terms = tf.tanh(query[..., None, :] + key[..., None, :, :])
        return tf.reduce_sum(terms * self.scale if self.use_scale else terms, -1)
