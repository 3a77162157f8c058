"""The entries that hold one quantised matrix: a class for each layout of codes and scales.

N counts outputs and K inputs. A group or block size of None spans the whole axis.
"""

import math
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from bench.draws import E2M1_DEVIATION, Module, fp8_deviation, pack
from bench.safetensors_writer import Stored

# Normalised activations exceed this now and then, as real ones exceed their calibration.
ACTIVATION_RANGE = 2.0
NVFP4_BLOCK_SCALE = 200.0


class Storage(Protocol):
    def entries(self, module: Module) -> list[Stored]: ...


def blocks(length: int, block: int | None) -> int:
    return math.ceil(length / (block or length))


def require_multiple(module: Module, length: int, unit: int) -> None:
    if length % unit:
        raise ValueError(f"{module.name} has a side of {length}; this scheme needs a multiple of {unit}")


def integer_scale(module: Module, bits: int, *, symmetric: bool) -> float:
    """Codes are uniform, and so are zero points, which doubles the variance."""
    return module.deviation / ((1 << bits) / math.sqrt(12 if symmetric else 6))


@dataclass(frozen=True)
class Fp8:
    scale_name: str
    scale_dtype: str = "F32"
    # Of the scales: [], [1] or [N]; [N blocks, K blocks]; or [N blocks, 1, K blocks, 1].
    rank: Literal[0, 1, 2, 4] = 2
    block: tuple[int | None, int | None] = (None, None)
    activation_name: str | None = None
    dtype: str = "F8_E4M3"
    powers_of_two: bool = False  # even in a `scale_dtype` that could hold other scales

    def entries(self, module: Module) -> list[Stored]:
        rows, columns = blocks(module.outputs, self.block[0]), blocks(module.inputs, self.block[1])
        shape = {0: (), 1: (rows,), 2: (rows, columns), 4: (rows, 1, columns, 1)}[self.rank]
        mean = module.deviation / fp8_deviation(self.dtype)
        scales = module.scales(
            self.scale_name, self.scale_dtype, shape, mean, powers_of_two=self.powers_of_two
        )
        entries = [module.fp8(self.dtype), scales]
        if self.activation_name:
            shape = (1,) if self.rank else ()
            entries += [module.scales(self.activation_name, self.scale_dtype, shape, ACTIVATION_RANGE / 448)]
        return entries


@dataclass(frozen=True)
class Awq:
    group: int | None = 128

    def entries(self, module: Module) -> list[Stored]:
        require_multiple(module, module.outputs, 8)
        require_multiple(module, module.inputs, self.group or 1)
        groups = blocks(module.inputs, self.group)
        return [
            module.words("qweight", (module.inputs, module.outputs // 8)),
            module.words("qzeros", (groups, module.outputs // 8)),
            module.scales(
                "scales", "F16", (groups, module.outputs), integer_scale(module, 4, symmetric=False)
            ),
        ]


@dataclass(frozen=True)
class Gptq:
    bits: int = 4
    group: int | None = 128
    symmetric: bool = True
    act_order: bool = False
    version: Literal[1, 2] = 1

    def entries(self, module: Module) -> list[Stored]:
        per_word = 32 // self.bits
        require_multiple(module, module.outputs, per_word)
        require_multiple(module, module.inputs, per_word)
        shape = (blocks(module.inputs, self.group), module.outputs)
        middle = np.full(shape, 1 << (self.bits - 1))
        zeros = pack(
            middle if self.symmetric else module.uniform_bytes("qzeros", shape) >> (8 - self.bits), self.bits
        )
        if self.version == 1:
            # Taken from the whole word, so a zero point of 0 borrows from its neighbour.
            zeros -= pack(np.ones(shape), self.bits)
        groups = module.group_of_input(self.group or module.inputs, scattered=self.act_order)
        return [
            module.words("qweight", (module.inputs // per_word, module.outputs)),
            module.entry("qzeros", "I32", zeros),
            module.scales("scales", "F16", shape, integer_scale(module, self.bits, symmetric=self.symmetric)),
            module.entry("g_idx", "I32", groups),
        ]


@dataclass(frozen=True)
class PackedIntegers:
    """compressed-tensors' pack-quantized."""

    bits: int = 4
    group: int | None = 128
    symmetric: bool = True
    act_order: bool = False
    scale_dtype: str = "BF16"

    def entries(self, module: Module) -> list[Stored]:
        require_multiple(module, module.inputs, self.group or 1)
        shape = (module.outputs, blocks(module.inputs, self.group))
        mean = integer_scale(module, self.bits, symmetric=self.symmetric)
        entries = [
            self.codes(module),
            module.scales("weight_scale", self.scale_dtype, shape, mean),
            module.entry("weight_shape", "I64", np.array([module.outputs, module.inputs], dtype="<i8")),
        ]
        if not self.symmetric:
            zeros = self.padded_words(module, "weight_zero_point", shape[1], module.outputs)
            entries.append(module.entry("weight_zero_point", "I32", zeros.T))
        if self.act_order:
            groups = module.group_of_input(self.group or module.inputs, scattered=True)
            entries.append(module.entry("weight_g_idx", "I32", groups))
        return entries

    def codes(self, module: Module) -> Stored:
        if module.inputs * self.bits % 32 == 0:
            return module.words("weight_packed", (module.outputs, module.inputs * self.bits // 32))
        words = self.padded_words(module, "weight_packed", module.outputs, module.inputs)
        return module.entry("weight_packed", "I32", words)

    def padded_words(self, module: Module, part: str, rows: int, fields: int) -> NDArray[np.uint32]:
        codes = module.uniform_bytes(part, (rows, fields)) >> (8 - self.bits)
        return pack(np.pad(codes, [(0, 0), (0, -fields % (32 // self.bits))]), self.bits)


@dataclass(frozen=True)
class Int8:
    """compressed-tensors' int-quantized, with a scale for each output."""

    scale_dtype: str = "BF16"

    def entries(self, module: Module) -> list[Stored]:
        codes = module.random_bytes("weight", module.outputs * module.inputs)
        mean = integer_scale(module, 8, symmetric=True)
        return [
            Stored(f"{module.name}.weight", "I8", (module.outputs, module.inputs), codes),
            module.scales("weight_scale", self.scale_dtype, (module.outputs, 1), mean),
        ]


@dataclass(frozen=True)
class Nvfp4:
    maker: Literal["modelopt", "compressed-tensors"]
    activations: bool = False  # adds the scale that only W4A4 uses

    def entries(self, module: Module) -> list[Stored]:
        require_multiple(module, module.inputs, 16)
        shape = (module.outputs, module.inputs // 16)
        block_scales = module.scales("weight_scale", "F8_E4M3", shape, NVFP4_BLOCK_SCALE)
        weights, inputs = module.deviation / (E2M1_DEVIATION * NVFP4_BLOCK_SCALE), ACTIVATION_RANGE / 2688
        if self.maker == "modelopt":
            codes, overall = module.e2m1("weight", "U8"), module.scales("weight_scale_2", "F32", (), weights)
            unused = module.scales("input_scale", "F32", (), inputs)
        else:
            codes = module.e2m1("weight_packed", "U8")
            overall = module.scales("weight_global_scale", "F32", (1,), 1 / weights)
            unused = module.scales("input_global_scale", "F32", (1,), 1 / inputs)
        return [codes, block_scales, overall, *([unused] if self.activations else [])]


@dataclass(frozen=True)
class Mxfp4:
    codes_name: str = "weight_packed"
    codes_dtype: str = "U8"
    scale_name: str = "weight_scale"
    scale_dtype: str = "U8"

    def entries(self, module: Module) -> list[Stored]:
        require_multiple(module, module.inputs, 32)
        shape = (module.outputs, module.inputs // 32)
        return [
            module.e2m1(self.codes_name, self.codes_dtype),
            module.scales(self.scale_name, self.scale_dtype, shape, module.deviation / E2M1_DEVIATION),
        ]
