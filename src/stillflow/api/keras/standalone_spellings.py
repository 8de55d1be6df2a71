"""The arguments of Keras 1's layers, which standalone Keras 2 went on taking and `tf.keras` never did."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from typing import Any

from stillflow.api.keras import backend

# Each line has a pattern for the names of classes, and then old and new names of their arguments.
_TABLE = """
Dense|.*Conv.D.*      init=kernel_initializer W_constraint=kernel_constraint b_constraint=bias_constraint bias=use_bias
Dense|.*Conv.D.*|RNNS W_regularizer=kernel_regularizer b_regularizer=bias_regularizer
Dense|RNNS            output_dim=units
RNNS                  init=kernel_initializer inner_init=recurrent_initializer inner_activation=recurrent_activation
RNNS                  U_regularizer=recurrent_regularizer dropout_W=dropout dropout_U=recurrent_dropout
.*Conv.D.*            nb_filter=filters subsample=strides subsample_length=strides filter_length=kernel_size
.*(Conv|Pooling).D.*  border_mode=padding
.*Pooling1D           pool_length=pool_size stride=strides
.*[23]D.*             dim_ordering=data_format
.*Dropout.*           p=rate
GaussianNoise         sigma=stddev
UpSampling1D          length=size
PReLU                 init=alpha_initializer
Embedding             init=embeddings_initializer W_regularizer=embeddings_regularizer
Embedding             W_constraint=embeddings_constraint
BatchNormalization    beta_init=beta_initializer gamma_init=gamma_initializer
""".replace("RNNS", "SimpleRNN|GRU|LSTM")
_FORMATS = {"tf": "channels_last", "th": "channels_first", "default": None}
_SIDES = {"2": ("nb_row", "nb_col"), "3": ("kernel_dim1", "kernel_dim2", "kernel_dim3")}


def _with_kernel_size(sides: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """`Conv2D(8, 3, 3)` has a kernel of 3 by 3, where `tf.keras` sees a stride of 3."""
    sizes = (*args[1:], *(kwargs[side] for side in sides if side in kwargs))
    is_old = len(sizes) == len(sides) and all(isinstance(size, int) for size in sizes)
    if not is_old or kwargs.keys() & {"padding", "strides", "data_format"}:
        return args
    for side in sides:
        kwargs.pop(side, None)
    kwargs["kernel_size"] = sizes
    return args[:1]


def _respell(name: str, renamed: dict[str, str], kwargs: dict[str, Any]) -> None:
    if "dim_ordering" in kwargs:
        kwargs["dim_ordering"] = _FORMATS.get(kwargs["dim_ordering"], kwargs["dim_ordering"])
    for old in renamed.keys() & kwargs.keys():
        if renamed[old] in kwargs:
            raise TypeError(f"{name} got both {renamed[old]!r} and its older name {old!r}")
        kwargs[renamed[old]] = kwargs.pop(old)
    if name == "Conv1D" and "input_dim" in kwargs:
        kwargs["input_shape"] = kwargs.pop("input_length", None), kwargs.pop("input_dim")
    if name == "BatchNormalization" and kwargs.pop("mode", 0) != 0:
        raise TypeError("BatchNormalization has only mode 0 since Keras 2")
    if name == "Embedding" and kwargs.pop("dropout", 0):
        warnings.warn("Embedding drops nothing since Keras 2; follow it with SpatialDropout1D", stacklevel=3)


def with_old_spellings(name: str, init: Callable[..., None]) -> Callable[..., None]:
    """The constructor of the layer of this name, made to take them in a program that imports Keras."""
    rows = [words for pattern, *words in map(str.split, _TABLE.strip().splitlines()) if re.fullmatch(pattern, name)]
    if not (renamed := dict(word.split("=") for row in rows for word in row)):
        return init
    rank = re.search("Conv([23])D", name)

    @functools.wraps(init)
    def either_spelling(self: Any, *args: Any, **kwargs: Any) -> None:
        if backend.is_standalone():
            args = _with_kernel_size(_SIDES[rank[1]], args, kwargs) if rank else args
            _respell(name, renamed, kwargs)
        init(self, *args, **kwargs)

    either_spelling.__signature__ = inspect.signature(init)  # type: ignore[attr-defined]
    return either_spelling


def shape_may_come_first(add_weight: Callable[..., Any]) -> Callable[..., Any]:
    """Keras 1's `add_weight` began with the shape and the initializer."""

    @functools.wraps(add_weight)
    def either_order(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], tuple | list) and backend.is_standalone():
            return add_weight(self, **dict(zip(("shape", "initializer", "name"), args, strict=False)), **kwargs)
        return add_weight(self, *args, **kwargs)

    return either_order
