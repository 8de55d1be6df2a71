"""Compiling a program of short ops into one native function. Scheduling them would outlast running them."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jaxlib import xla_client

from stillflow.runtime import environment

# XLA would tile only the smallest products, and in tiles that take twice as long to compile.
_TILING = "xla_force_enable_experimental_llvm_ir_gemm=1,xla_llvm_ir_gemm_tile_size=6:2:2*vectwidth"
_NEEDS_THE_RUNTIME = re.compile(r"\b(sort|top_k|gather|scatter|custom_call|ffi_call|fft|conv_general_dilated)")

# A product with a transpose folded into it is never tiled, and the emitter fails on an op divided among threads.
OPTIONS = {"xla_disable_hlo_passes": "transpose-folding,cpu-parallel-task-assigner"}


@functools.cache
def tiles_products() -> bool:
    """Whether matrix products in one thread are tiled. Plain loops, which JAX emits after 0.10, suit only tiny ones.

    XLA takes this setting only from the environment, which it reads once: a program's own JAX may have come first.
    """
    if jax.__version_info__ >= (0, 11):
        return False
    with environment.setting(XLA_FLAGS=f"--xla_backend_extra_options={_TILING} {os.environ.get('XLA_FLAGS', '')}"):
        return b"xla_force_enable_experimental_llvm_ir_gemm" in xla_client.CompileOptions().SerializeAsString()


def marked(function: Callable[..., Any], shapes: list[Any]) -> Callable[..., Any] | None:
    """The function as one kernel, if its ops allow that. Its first output gains some words."""

    @jax.jit
    def inner(*arguments: Any) -> tuple[Any, ...]:
        # The emitter of single kernels aborts on a parameter that nothing uses, so each leaves a word at the end.
        packed, *rest = function(*arguments)
        traces = [argument.ravel()[:1].view(np.uint8)[:1].astype(np.uint32) for argument in arguments]
        return jnp.concatenate([packed, *traces]), *rest

    def as_one_kernel(*arguments: Any) -> tuple[Any, ...]:
        # XLA puts this mark on small loops, to compile each into a single native function.
        first, *rest = inner(*arguments)
        return set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *rest

    return None if _NEEDS_THE_RUNTIME.search(str(inner.trace(*shapes).jaxpr)) else as_one_kernel
