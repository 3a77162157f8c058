"""Draws the codes and scales of quantised matrices directly: no float weights are made and rounded."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.blocks import CHUNK_VALUES, Floats, Tensor, bit_generator
from bench.safetensors_writer import Stored, encode

Bytes = NDArray[np.uint8]

E2M1_DEVIATION = math.sqrt(sum(value**2 for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)) / 8)
# Scales lie between a half and one and a half of their mean, so a misplaced one shows.
SCALE_SPREAD = 0.5 / math.sqrt(3)


@functools.cache
def fp8_magnitudes(dtype: str) -> NDArray[np.float64]:
    """The finite values that are not negative, indexed by their code."""
    mantissa_bits, bias, count = {"F8_E4M3": (3, 7, 0x7F), "F8_E5M2": (2, 15, 0x7C)}[dtype]
    exponent, mantissa = np.divmod(np.arange(count), 1 << mantissa_bits)
    significand = (exponent > 0) + mantissa / (1 << mantissa_bits)
    return np.asarray(np.ldexp(significand, np.maximum(exponent, 1) - bias))


def nearest_fp8(values: NDArray[Any], dtype: str) -> Bytes:
    magnitudes = fp8_magnitudes(dtype)
    codes = np.searchsorted((magnitudes[:-1] + magnitudes[1:]) / 2, np.abs(values))
    return np.asarray(codes | (values < 0) << 7, dtype=np.uint8)


def fp8_deviation(dtype: str) -> float:
    return float(fp8_magnitudes(dtype)[-1]) / 6


@functools.cache
def fp8_codes(dtype: str) -> Bytes:
    """Maps 16 random bits to a code. Values are normal, as trained ones are, and every finite one occurs."""
    count = 1 << 16
    normal = NormalDist(0, fp8_deviation(dtype))
    codes = nearest_fp8(np.array([normal.inv_cdf((index + 0.5) / count) for index in range(count)]), dtype)
    magnitudes = fp8_magnitudes(dtype)
    every = nearest_fp8(np.concatenate([magnitudes, -magnitudes]), dtype)
    codes[::256][: len(every)] = every
    return codes


def without_negative_zeros(pairs: Bytes) -> Bytes:
    """Adding 7 to a nibble's magnitude carries into its sign bit unless the magnitude is 0."""
    return np.asarray(pairs & ((pairs & 0x77) + 0x77 | 0x77))


def pack(fields: NDArray[Any], bits: int) -> NDArray[np.uint32]:
    """Packs the last axis into words, lowest bits first."""
    shifts = np.arange(0, 32, bits, dtype=np.uint32)
    grouped = fields.astype(np.uint32).reshape(*fields.shape[:-1], -1, len(shifts))
    return np.asarray(np.bitwise_or.reduce(grouped << shifts, axis=-1), dtype="<u4")


@dataclass(frozen=True)
class Module:
    """A linear layer to be stored. What is drawn for it depends on the seed and the entry's name alone."""

    name: str
    outputs: int
    inputs: int
    deviation: float  # of the weights that its codes and scales should stand for
    seed: int

    def entry(self, part: str, dtype: str, values: NDArray[Any]) -> Stored:
        return Stored(f"{self.name}.{part}", dtype, values.shape, [values])

    def random_bytes(self, part: str, count: int) -> Iterator[Bytes]:
        generator = bit_generator(self.seed, f"{self.name}.{part}")
        for start in range(0, count, CHUNK_VALUES):
            size = min(CHUNK_VALUES, count - start)
            yield generator.random_raw((size + 7) // 8).astype("<u8", copy=False).view(np.uint8)[:size]

    def uniform_bytes(self, part: str, shape: tuple[int, ...]) -> Bytes:
        return np.concatenate(list(self.random_bytes(part, math.prod(shape)))).reshape(shape)

    def words(self, part: str, shape: tuple[int, int]) -> Stored:
        return Stored(f"{self.name}.{part}", "I32", shape, self.random_bytes(part, 4 * math.prod(shape)))

    def fp8(self, dtype: str) -> Stored:
        draws = self.random_bytes("weight", 2 * self.outputs * self.inputs)
        chunks = (fp8_codes(dtype).take(draw.view("<u2")) for draw in draws)
        return Stored(f"{self.name}.weight", dtype, (self.outputs, self.inputs), chunks)

    def e2m1(self, part: str, dtype: str) -> Stored:
        """Two codes a byte. Code 8 is left out: the makers disagree on whether it is a negative zero."""
        chunks = map(without_negative_zeros, self.random_bytes(part, self.outputs * self.inputs // 2))
        return Stored(f"{self.name}.{part}", dtype, (self.outputs, self.inputs // 2), chunks)

    def scales(
        self, part: str, dtype: str, shape: tuple[int, ...], mean: float, *, powers_of_two: bool = False
    ) -> Stored:
        """U8 holds E8M0."""
        name = f"{self.name}.{part}"

        def stored(values: Floats) -> NDArray[Any]:
            exponents = (values.view(np.uint32) + (1 << 22)) >> 23
            if dtype in ("U8", "F8_E8M0"):
                return exponents.astype(np.uint8)
            if powers_of_two:
                values = (exponents << 23).view(np.float32)
            return nearest_fp8(values, dtype) if dtype == "F8_E4M3" else encode(values, dtype)

        draws = Tensor(name, (math.prod(shape), 1), mean * SCALE_SPREAD, mean).chunks(self.seed)
        return Stored(name, dtype, shape, map(stored, draws))

    def group_of_input(self, group: int, *, scattered: bool) -> NDArray[np.int32]:
        places = np.arange(self.inputs)
        if scattered:
            keys = bit_generator(self.seed, f"{self.name}.order").random_raw(self.inputs)
            places = np.argsort(keys, kind="stable")
        return (places // group).astype("<i4")
