"""Hash buckets. Checkpoints are only meaningful with TensorFlow's own ids, so these are its three hash functions."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stillflow.core import dtypes
from stillflow.core.registry import OpDef
from stillflow.core.spec import Array, ArrayModule, Spec
from stillflow.ops.text import items_of

SEED = 0xDECAFCAFFE
MULTIPLIER = np.array(0xC6A4A7935BD1E995, np.uint64)
_SHIFT = np.array(47, np.uint64)
_SIP_START = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)


def fingerprints(strings: Sequence[bytes]) -> Array:
    """FarmHash's `Fingerprint64` of each string, as uint64."""
    from farmhash import Fingerprint64

    return np.fromiter(map(Fingerprint64, strings), np.uint64, len(strings))


def shift_mix(x: Array) -> Array:
    return x ^ (x >> _SHIFT)


class _Words:
    """Strings as little-endian 64-bit words: the whole ones, and a last one of up to seven bytes."""

    def __init__(self, strings: Sequence[bytes]) -> None:
        self.lengths = np.fromiter(map(len, strings), np.uint64, len(strings))
        self._counts = (self.lengths // 8).astype(np.intp)
        self._words = np.frombuffer(b"".join([s + bytes(8 - len(s) % 8) for s in strings]), "<u8")
        self._starts = (self._counts + 1).cumsum() - self._counts - 1
        self.last = self._words[self._starts + self._counts]

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """For each position, the strings that have a whole word there, and those words."""
        for position in range(self._counts.max(initial=0)):
            (rows,) = (self._counts > position).nonzero()
            yield rows, self._words[self._starts[rows] + position]


def murmur(strings: Sequence[bytes]) -> Array:
    """MurmurHash64A."""
    words = _Words(strings)
    state = SEED ^ (words.lengths * MULTIPLIER)
    for rows, word in words:
        state[rows] = (state[rows] ^ (shift_mix(word * MULTIPLIER) * MULTIPLIER)) * MULTIPLIER
    state = np.where(words.lengths % 8, (state ^ words.last) * MULTIPLIER, state)
    return shift_mix(shift_mix(state) * MULTIPLIER)


def _rotated(x: Array, bits: int) -> Array:
    return (x << bits) | (x >> (64 - bits))


def _sip_rounds(state: Array, rounds: int, word: Any = 0) -> Array:
    a, b, c, d = state
    d = d ^ word
    for first, second in [(13, 16), (17, 21)] * rounds:
        a, c = a + b, c + d
        a, b, c, d = c, _rotated(b, first) ^ a, _rotated(a, 32), _rotated(d, second) ^ c
    return np.stack([a ^ word, b, c, d])


def _siphash(strings: Sequence[bytes], key: Sequence[int]) -> Array:
    """SipHash-2-4."""
    words = _Words(strings)
    state = (_SIP_START ^ np.array([half % 2**64 for half in key] * 2, np.uint64))[:, None].repeat(len(strings), 1)
    for rows, word in words:
        state[:, rows] = _sip_rounds(state[:, rows], 2, word)
    state = _sip_rounds(state, 2, words.last | (words.lengths << 56))
    state[2] ^= 0xFF
    return np.bitwise_xor.reduce(_sip_rounds(state, 4))


def _bucket_op(name: str, function: Callable[..., Array]) -> None:
    def shape(strings: Spec, *, num_buckets: int, key: Sequence[int] = (0, 0)) -> Spec:
        if num_buckets < 1:
            raise ValueError(f"num_buckets must be at least 1, but is {num_buckets}")
        if len(key) != 2:
            raise ValueError(f"the key must be two integers, but is {list(key)}")
        return Spec(dtypes.int64, strings.dims)

    def kernel(xp: ArrayModule, strings: Array, *, num_buckets: int, **key: Any) -> Array:
        return (function(items_of(strings), **key) % num_buckets).view(np.int64).reshape(strings.shape)

    OpDef(name, "input: string", shape, kernel, compiles=False, fresh=True, calls=10)


_bucket_op("StringToHashBucketFast", fingerprints)
_bucket_op("StringToHashBucket", murmur)
_bucket_op("StringToHashBucketStrong", _siphash)
