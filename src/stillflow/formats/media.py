"""Sound as WAV."""

import io
import wave

import numpy as np

from stillflow.core.spec import Array


def wav(frames: Array, sample_rate: float) -> bytes:
    """Of samples between -1 and 1, in frames and channels."""
    scaled = np.nan_to_num(frames.astype(np.float64) * 2**15)
    samples = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -(2**15), 2**15 - 1).astype(np.int16)
    stored = io.BytesIO()
    with wave.open(stored, "wb") as file:
        file.setparams((frames.shape[1], samples.itemsize, max(round(sample_rate), 1), len(frames), "NONE", ""))
        file.writeframes(samples.tobytes())
    return stored.getvalue()
