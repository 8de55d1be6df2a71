"""The compiler's options. A small program for a CPU needs care: scheduling its ops would outlast running them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from stillflow.runtime import costs
from stillflow.runtime.program import Step

# Timing candidate kernels takes ten seconds a program, and would let the clock choose how results round.
GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

# XLA's older matrix products beat those of its YNNPACK library, except in long steps.
_YNN_MICROSECONDS = 10_000.0
_WITHOUT_YNN: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_ANALYSED_STEPS = 1000
_SHORT_LOOPS_MICROSECONDS = 600.0
_IN_SEQUENCE: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}

# In one thread, JAX 0.10 emits tiled matrix products. Later releases emit plain loops, which suit only tiny ones.
_TILES_PRODUCTS = jax.__version_info__ < (0, 11)
_TINY_FLOPS = 100_000
_NEEDS_THE_RUNTIME = re.compile(r"\b(sort|top_k|gather|scatter|custom_call|ffi_call|fft|conv_general_dilated)")


def _for_large(cost: float, steps: Sequence[Step], donates: bool) -> dict[str, Any]:
    # Without YNNPACK, sums over images and convolutions of few channels take several times as long.
    convolves = any("Conv" in step.definition.name for step in steps)
    options = {} if convolves or cost >= _YNN_MICROSECONDS else _WITHOUT_YNN
    if cost < _SHORT_LOOPS_MICROSECONDS and any(step.region for step in steps):
        # The ops of one pass are too short to share between threads.
        options = options | _IN_SEQUENCE | {"xla_cpu_multi_thread_eigen": not _TILES_PRODUCTS}
    # The closer analysis spares copies of donated state, and its time grows quickly with the program.
    return options | {"xla_cpu_copy_insertion_use_region_analysis": donates and len(steps) <= _ANALYSED_STEPS}


def tune(
    function: Callable[..., Any], shapes: list[Any], steps: Sequence[Step], donates: bool
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function to compile in its place, whose first output may have more words, and the compiler's options."""
    if (cost := costs.on_xla(steps)) >= costs.SMALL_PROGRAM:
        return function, _for_large(cost, steps, donates)
    options = {"xla_backend_optimization_level": 1, **_IN_SEQUENCE}
    if not (_TILES_PRODUCTS or costs.flops(steps) <= _TINY_FLOPS):
        return function, options
    options |= {"xla_cpu_multi_thread_eigen": False, **_WITHOUT_YNN}

    @jax.jit
    def inner(*arguments: Any) -> tuple[Any, ...]:
        # The emitter of single kernels aborts on a parameter that nothing uses, so each leaves a word at the end.
        packed, *rest = function(*arguments)
        traces = [argument.ravel()[:1].view(np.uint8)[:1].astype(np.uint32) for argument in arguments]
        return jnp.concatenate([packed, *traces]), *rest

    if donates or _NEEDS_THE_RUNTIME.search(str(inner.trace(*shapes).jaxpr)):
        return function, options

    def as_one_kernel(*arguments: Any) -> tuple[Any, ...]:
        # XLA puts this mark on small loops, to compile each into a single native function.
        first, *rest = inner(*arguments)
        return set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *rest

    return as_one_kernel, options
