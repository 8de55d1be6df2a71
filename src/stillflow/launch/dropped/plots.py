"""Stand-ins for Matplotlib's removed functions, and for the arguments that it no longer takes."""

from typing import Any

import numpy as np


def hold(b: bool = True) -> None:
    if not b:
        raise NotImplementedError("Matplotlib always keeps what is drawn; call cla() in place of hold(False)")


def gca(function: Any, **options: Any) -> Any:
    """Makes axes of a projection, unless the current ones have it."""
    if not options:
        return function()
    from matplotlib import pyplot

    figure = getattr(function, "__self__", None) or pyplot.gcf()
    is_there = figure.axes and options == {"projection": figure.gca().name}
    return figure.gca() if is_there else figure.add_subplot(**options)


def axes_3d(cls: Any, fig: Any, *arguments: Any, **options: Any) -> Any:
    adds = options.pop("auto_add_to_figure", True)
    axes = cls(fig, *arguments, **options)
    return fig.add_axes(axes) if adds else axes


def subplot(function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*(int(part) if isinstance(part, float | str) else part for part in arguments), **options)


def use_style(function: Any, style: Any) -> None:
    is_renamed = isinstance(style, str) and style.partition("-")[0] == "seaborn" and "v0_8" not in style
    function(style.replace("seaborn", "seaborn-v0_8") if is_renamed else style)


def normpdf(x: Any, mu: Any, sigma: Any) -> Any:
    return np.exp(-0.5 * ((x - mu) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))


def tostring_rgb(canvas: Any) -> bytes:
    return np.asarray(canvas.buffer_rgba())[..., :3].tobytes()


set_axis_bgcolor = property(lambda axes: axes.set_facecolor)
set_window_title = property(lambda canvas: canvas.manager.set_window_title)
