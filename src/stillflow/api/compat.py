"""The helpers of `tf.compat`."""

import numbers
from typing import Any

import numpy as np

from stillflow.api.namespace import export, publish

publish((numbers.Integral, np.integer), "compat.integral_types")
publish((numbers.Real, np.integer, np.floating), "compat.real_types")
publish((numbers.Complex, np.number), "compat.complex_types")
publish((bytes, str), "compat.bytes_or_text_types")


@export("compat.as_bytes")
def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    """Encodes text, and passes bytes on."""
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes(memoryview(bytes_or_text))


@export("compat.as_text", "compat.as_str")
def as_text(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    """Decodes bytes, and passes text on."""
    return bytes_or_text if isinstance(bytes_or_text, str) else str(bytes_or_text, encoding)


@export("compat.as_str_any")
def as_str_any(value: Any) -> str:
    """`str`, except that bytes are decoded."""
    return as_text(value) if isinstance(value, bytes) else str(value)
