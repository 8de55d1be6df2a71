"""Stand-ins for pandas's removed methods, and for its earlier defaults."""

import functools
from typing import Any

import numpy as np
import pandas as pd


def as_matrix(frame: Any, columns: Any = None) -> Any:
    return (frame if columns is None else frame[list(columns)]).to_numpy(copy=True)


def append(
    frame: Any, other: Any, ignore_index: bool = False, verify_integrity: bool = False, sort: Any = False
) -> Any:
    parts = other if isinstance(other, list) else [other]
    if frame.ndim == 2 and not all(isinstance(part, pd.DataFrame) for part in parts):
        parts = [pd.DataFrame(parts)]
    return pd.concat([frame, *parts], ignore_index=ignore_index, verify_integrity=verify_integrity, sort=bool(sort))


def get_value(frame: Any, *labels: Any) -> Any:
    return frame.at[labels if frame.ndim == 2 else labels[0]]


def set_value(frame: Any, *labels_and_value: Any) -> Any:
    *labels, value = labels_and_value
    frame.loc[tuple(labels) if frame.ndim == 2 else labels[0]] = value
    return frame


class _Mixed:
    """`ix`: integers are labels on an axis of numbers, and positions on any other."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def _labels(self, key: Any) -> Any:
        keys = list(key) if isinstance(key, tuple) else [key]
        for number, (part, axis) in enumerate(zip(keys, self._frame.axes, strict=False)):
            ends = [end for end in (part.start, part.stop) if end is not None] if isinstance(part, slice) else part
            if np.asarray(ends).dtype.kind in "iu" and axis.dtype.kind not in "iuf":
                if not axis.is_unique:
                    raise IndexError("stillflow's `ix` takes no positions on an axis with repeated labels; use `iloc`")
                keys[number] = axis[part]
        return tuple(keys) if isinstance(key, tuple) else keys[0]

    def __getitem__(self, key: Any) -> Any:
        return self._frame.loc[self._labels(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._frame.loc[self._labels(key)] = value


ix = property(_Mixed)
items = property(lambda frame: frame.items)
applymap = property(lambda frame: frame.map)


def _rolling(statistic: str, arg: Any, window: int, min_periods: Any = None, center: bool = False) -> Any:
    data = arg if isinstance(arg, pd.Series | pd.DataFrame) else pd.Series(arg)
    result = getattr(data.rolling(window, min_periods, center), statistic)()
    return result if data is arg else result.to_numpy()


rolling_mean, rolling_std, rolling_sum = (functools.partial(_rolling, name) for name in ("mean", "std", "sum"))


def with_axis(function: Any, *arguments: Any, **options: Any) -> Any:
    """The axis could come second, without its name."""
    if len(arguments) == 2:
        return function(arguments[0], axis=arguments[1], **options)
    return function(*arguments, **options)


def fillna(method_: Any, *arguments: Any, method: str | None = None, **options: Any) -> Any:
    if method is None:
        return method_(*arguments, **options)
    return getattr(method_.__self__, {"pad": "ffill", "backfill": "bfill"}.get(method, method))(**options)


def of_numbers(method: Any, *arguments: Any, **options: Any) -> Any:
    """Columns of text were left out of statistics."""
    try:
        return method(*arguments, **options)
    except (TypeError, ValueError):
        return method(*arguments, **{"numeric_only": True} | options)


def get_dummies(function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **{"dtype": np.uint8} | options)


def read_csv(function: Any, source: Any = None, *others: Any, **options: Any) -> Any:
    if options.pop("delim_whitespace", False):
        options["sep"] = r"\s+"
    warns = options.pop("warn_bad_lines", True)
    if not options.pop("error_bad_lines", True):
        options["on_bad_lines"] = "warn" if warns else "skip"
    if others:
        (options["sep"],) = others
    squeezes = options.pop("squeeze", False)
    frame = function(options.pop("filepath_or_buffer", source), **options)
    return frame.squeeze("columns") if squeezes else frame


class Column:
    """A column whose changes in place reach its table, as they did before pandas copied on writing."""

    def __init__(self, frame: Any, name: Any) -> None:
        self._frame, self._name, self._column = frame, name, frame[name].copy()

    def __getattr__(self, method: str) -> Any:
        from stillflow.launch.dropped.lookup import callee

        def call(*arguments: Any, **options: Any) -> None:
            self._store(callee(getattr(self._column, method))(*arguments, **options | {"inplace": False}))

        return call

    def __setitem__(self, key: Any, value: Any) -> None:
        try:
            self._column[key] = value
        except TypeError:
            self._column = self._column.astype(object)
            self._column[key] = value
            self._column = self._column.infer_objects()
        self._store(self._column)

    def _store(self, column: Any) -> None:
        self._frame[self._name] = column
