"""Qwen3.5 as llama.cpp stores it. The weights have the same shapes and sizes, but are other numbers."""

from collections.abc import Iterator
from dataclasses import replace

import gguf

from bench.blocks import Config, Tensor


def describe(writer: gguf.GGUFWriter, config: Config) -> None:
    """The keys that Llama lacks. GGUF names the delta rule's sizes after Mamba's."""
    rope = config["rope_parameters"]
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_full_attention_interval(config["full_attention_interval"])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
    writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])
    if "num_experts" in config:
        writer.add_expert_shared_feed_forward_length(config["shared_expert_intermediate_size"])


def converted(tensors: list[Tensor]) -> Iterator[Tensor]:
    for tensor in tensors:
        name, shape = tensor.name, tensor.shape
        if name.endswith("norm.weight") and ".linear_attn." not in name:
            yield replace(tensor, mean=tensor.mean + 1)
        elif name.endswith("A_log"):  # GGUF has -exp(A_log)
            yield replace(tensor, mean=-0.5, deviation=0.25)
        elif name.endswith(("conv1d.weight", "shared_expert_gate.weight")):
            yield replace(tensor, shape=tuple(size for size in shape if size > 1))
        else:
            yield replace(tensor, name=name.replace("dt_bias", "dt_proj.bias"))
