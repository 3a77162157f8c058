"""Writes the weights of `write_checkpoint` as GGUF, for timing llama.cpp and its forks.

The file has no tokenizer, RoPE scaling or sliding window, so a peer does the work of plain attention.
"""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.checkpoints import encode, output_major
from bench.tensors import Config, Tensor, tensors_of, with_defaults

ARCHITECTURES = {
    "gpt2": gguf.MODEL_ARCH.GPT2,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
# The GGUF format that stands for each of telquel's: the nearest by bytes.
FORMATS = {
    "F32": gguf.GGMLQuantizationType.F32,
    "F16": gguf.GGMLQuantizationType.F16,
    "BF16": gguf.GGMLQuantizationType.BF16,
}


def describe_gpt2(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config["n_inner"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config.get("layer_norm_epsilon", 1e-5))


def describe_llama(writer: gguf.GGUFWriter, config: Config) -> None:
    rope = config | (config.get("rope_parameters") or {})
    writer.add_context_length(config.get("max_position_embeddings", 2048))
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(rope.get("rope_theta", 1e4))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))


def stays_f32(tensor: Tensor) -> bool:
    """ggml's element-wise operators take their weights only as F32."""
    return len(tensor.shape) == 1 or tensor.name.endswith("wpe.weight")


def shape_of(tensor: Tensor, config: Config) -> tuple[int, ...]:
    return tensor.shape[::-1] if config["model_type"] == "gpt2" and tensor.is_projection else tensor.shape


def values_of(tensor: Tensor, config: Config, dtype: str, seed: int) -> NDArray[Any]:
    chunks = [encode(chunk, dtype) for chunk in output_major(tensor, config, seed)]
    values = np.concatenate(chunks).reshape(shape_of(tensor, config))
    is_rotated = any(f".{module}." in tensor.name for module in ("q_proj", "k_proj"))
    if is_rotated and ARCHITECTURES[config["model_type"]] == gguf.MODEL_ARCH.LLAMA:
        # GGUF's llama rotates neighbouring outputs, where transformers pairs the halves of a head.
        halves = values.reshape(-1, 2, config["head_dim"] // 2, *values.shape[1:])
        values = halves.swapaxes(1, 2).reshape(values.shape)
    return gguf.dequantize(values.view(np.uint8), FORMATS[dtype]) if stays_f32(tensor) else values


def write_gguf(config: Config, path: Path, *, dtype: str = "F32", seed: int = 0) -> Path:
    tensors, config = tensors_of(config), with_defaults(config)
    architecture, is_gpt2 = ARCHITECTURES[config["model_type"]], config["model_type"] == "gpt2"
    layers = config["n_layer" if is_gpt2 else "num_hidden_layers"]

    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(layers)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    (describe_gpt2 if is_gpt2 else describe_llama)(writer, config)

    names = gguf.get_tensor_name_map(architecture, layers)
    for tensor in tensors:
        name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise ValueError(f"GGUF has no name for {tensor.name}")
        stored = FORMATS["F32" if stays_f32(tensor) else dtype]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[stored]
        size = tensor.size // block_values * block_bytes
        writer.add_tensor_info(name, shape_of(tensor, config), np.dtype(np.float32), size, raw_dtype=stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor in tensors:
        writer.write_tensor_data(values_of(tensor, config, dtype, seed))
    writer.close()
    return path
