"""Each scheme's own maker, as the judge of what a quantised matrix means and of how it is written.

Every routine takes a module's entries, and returns its float32 weights [N, K] together with the entries
that the maker packs those weights into. The packages are slow to import, so each routine imports its own.
"""

from types import SimpleNamespace

import torch
from torch import Tensor

from bench.schemes import Scheme, config_group
from bench.storage import Awq, Fp8, Gptq, Mxfp4, Nvfp4, Storage

Entries = dict[str, Tensor]
RoundTrip = tuple[Tensor, Entries]


def linear_with(weight: Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight
    return linear


def torch_casts(stored: Entries, storage: Fp8) -> RoundTrip:
    codes, scales = stored["weight"], stored[storage.scale_name].float()
    if storage.rank == 2:
        scales = torch.kron(scales, torch.ones(storage.block))[: codes.shape[0], : codes.shape[1]]
    weight = codes.float() * scales
    return weight, stored | {"weight": (weight / scales).to(codes.dtype)}


def autoawq(stored: Entries, storage: Awq) -> RoundTrip:
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm, reverse_awq_order, unpack_awq

    group, scales = storage.group or len(stored["qweight"]), stored["scales"].float()
    weight = dequantize_gemm(stored["qweight"], stored["qzeros"], scales, 4, group).T
    zeros = reverse_awq_order(*unpack_awq(stored["qweight"], stored["qzeros"], 4), 4)[1] & 15
    packed = WQLinear_GEMM.from_linear(linear_with(weight), 4, group, scales=scales, zeros=zeros)
    return weight, packed.state_dict()


def gptqmodel(stored: Entries, storage: Gptq) -> RoundTrip:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils import model as formats

    inputs, outputs = len(stored["g_idx"]), stored["scales"].shape[1]
    settings = (storage.bits, storage.group or -1, storage.symmetric, storage.act_order, inputs, outputs)
    reader, writer = TorchLinear(*settings), TorchLinear(*settings)
    reader.load_state_dict(stored)
    if storage.version == 1:
        formats.convert_gptq_v1_to_v2_format_module(reader, storage.bits, torch.int32)
    scales = reader.scales = reader.scales.float()
    weight = super(TorchLinear, reader).dequantize_weight().T

    # With every code 0, the weights are minus the zero point times the scale.
    reader.qweight.zero_()
    zeros = torch.empty_like(scales)
    zeros[stored["g_idx"]] = -super(TorchLinear, reader).dequantize_weight() / scales[stored["g_idx"]]
    writer.pack_original(linear_with(weight), scales.T, zeros.round().T, stored["g_idx"])
    if storage.version == 1:
        formats.convert_gptq_v2_to_v1_format_module(writer, SimpleNamespace(bits=None, pack_dtype=None))
    return weight, writer.state_dict()


def compressed_tensors(stored: Entries, storage: Storage) -> RoundTrip:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationScheme
    from compressed_tensors.quantization.lifecycle.forward import dequantize

    name, weights, inputs = config_group(storage)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights, input_activations=inputs)
    compressor = BaseCompressor.get_value_from_registry(name)
    scales = stored["weight_scale"]
    widened = stored | {"weight_scale": scales.float() if scales.itemsize > 1 else scales}
    if weights["strategy"] == "block":
        # decompress guesses the block size from the shapes, wrongly where a block is partial.
        plain = widened | {"weight": dequantize(stored["weight"], scales.float(), args=scheme.weights)}
    else:
        plain = compressor.decompress(widened, scheme)
    plain["weight_scale"] = plain["weight_scale"].float()
    if isinstance(storage, Nvfp4):
        # decompress rounds to bfloat16, so its last step is taken again.
        codes = unpack_fp4_from_uint8(stored["weight_packed"], *plain["weight"].shape).float()
        overall = stored["weight_global_scale"]
        plain["weight"] = dequantize(codes, plain["weight_scale"], args=scheme.weights, global_scale=overall)
    plain["weight"] = plain["weight"].float()
    packed = compressor.compress(plain, scheme)
    if scales.itemsize > 1:
        packed["weight_scale"] = packed["weight_scale"].to(scales.dtype)
    return plain["weight"], packed


def mxfp4_among_fp8(stored: Entries) -> RoundTrip:
    """Only the names and the dtypes differ from compressed-tensors' MXFP4."""
    names = {"weight": "weight_packed", "weight_scale_inv": "weight_scale"}
    weight, packed = compressed_tensors({names[k]: v.view(torch.uint8) for k, v in stored.items()}, Mxfp4())
    return weight, {part: packed[names[part]].view(entry.dtype) for part, entry in stored.items()}


def modelopt(stored: Entries, storage: Storage) -> RoundTrip:
    # modelopt decorates a function with torch.jit.script, which torch no longer has.
    vars(torch.jit).setdefault("script", lambda function: function)
    from modelopt.torch.export.quant_utils import to_quantized_weight
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    codes, scales = stored["weight"], stored["weight_scale"]
    if isinstance(storage, Nvfp4):
        overall = stored["weight_scale_2"]
        tensor = NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
        weight = tensor.dequantize(scale=scales, double_scale=overall, block_sizes={-1: 16})
        return weight, stored | {"weight": to_quantized_weight(weight, scales, "nvfp4", overall, 16)}
    algorithm, options = {
        0: ("fp8", {"scale": scales}),
        1: ("fp8_pc_pt", {"scale": scales[..., None]}),
        4: (
            "fp8_pb_wo",
            {
                "scale": scales.squeeze((1, 3)) if scales.ndim == 4 else None,
                "block_sizes": {-1: 128, -2: 128},
            },
        ),
    }[scales.ndim]
    weight = FP8QTensor(codes.shape, torch.float32, codes).dequantize(**options)
    return weight, stored | {"weight": to_quantized_weight(weight, scales, algorithm, block_size=128)}


def round_trip(stored: Entries, storage: Storage, scheme: Scheme) -> RoundTrip:
    if isinstance(storage, Awq):
        return autoawq(stored, storage)
    if isinstance(storage, Gptq):
        return gptqmodel(stored, storage)
    if scheme.config.get("quant_method") == "compressed-tensors":
        return compressed_tensors(stored, storage)
    if scheme.config.get("quant_method") == "fp8":
        return torch_casts(stored, storage) if isinstance(storage, Fp8) else mxfp4_among_fp8(stored)
    return modelopt(stored, storage)


def contents(entry: Tensor) -> tuple[object, ...]:
    return entry.dtype, entry.shape, entry.detach().flatten().view(torch.uint8).numpy().tobytes()


def require_equal(module: str, stored: Entries, packed: Entries) -> None:
    for part in stored.keys() | packed.keys():
        if part not in stored or part not in packed or contents(stored[part]) != contents(packed[part]):
            raise SystemExit(f"{module}.{part} is not what the scheme's maker writes")
