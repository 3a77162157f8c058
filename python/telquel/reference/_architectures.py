"""Gives the values inside transformers' models the names that telquel's own architectures have for them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._taps import Taps

MODEL_TYPES = (
    *("gpt2", "llama", "mistral", "ministral", "ministral3", "mistral3", "qwen2", "qwen3", "qwen3_moe"),
    *("deepseek_v4", "lfm2"),
)


@dataclass
class Call:
    """A module's forward pass, while it runs."""

    name: str
    module: Any
    inputs: list[Tensor]
    parent: "Call | None"
    # The first call of each watched function that the module itself made: its arguments and its result.
    functions: dict[Callable[..., Any], tuple[tuple[Any, ...], Tensor]] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)  # that its children left for it

    def sibling(self, name: str) -> str:
        return f"{self.name.rpartition('.')[0]}.{name}"

    def enclosing(self) -> "Call":
        assert self.parent is not None
        return self.parent


WATCHED: tuple[Callable[..., Any], ...] = (functional.linear, torch.sigmoid, torch.conv1d)

# Modules whose input is a tap, and the name that this has beside them.
INPUTS = {
    "ffn_hc": "post_attention",
    "ln_2": "post_attention",
    "ffn_norm": "post_attention",
    "post_attention_layernorm": "post_attention",
    "down_proj": "gated",
    "w2": "gated",
    "o_a_proj": "unrotated",
    "conv.out_proj": "gated_output",
}


def block_of(call: Call) -> int | None:
    """Inside a compressor or an indexer, the positions that one summary stands for."""
    block: int | None = getattr(call.parent and call.parent.module, "compress_rate", None)
    return block


def convolution(taps: Taps, call: Call) -> None:
    """LFM2 calls the convolution's function, and not its module."""
    if torch.conv1d in call.functions:
        arguments, result = call.functions[torch.conv1d]
        taps.add(f"{call.name}.gated_input", arguments[0])
        taps.add(f"{call.name}.conv", result[..., : taps.length])


def before(taps: Taps, call: Call) -> None:
    """Adds the taps that are ready when a module starts, and that no module has put out."""
    x = call.inputs[0]
    if call.name.endswith("conv.out_proj"):
        convolution(taps, call.enclosing())
    if call.name.endswith("kv_norm") and (block := block_of(call)):
        taps.add_blocks(call.sibling("pooled"), x, block)
    elif call.name.endswith("indexer.scorer"):
        taps.add_blocks(call.sibling("k_rotated"), call.inputs[1], call.enclosing().module.compress_rate)
        taps.add(call.sibling("q_rotated"), x)
    elif hasattr(call.module, "attn_hc") and call.name.endswith(".0"):
        taps.add("model.streams", x)
    elif not (call.name.endswith("layernorm") and hasattr(call.enclosing().module, "ffn_hc")):
        for ending, name in INPUTS.items():
            if call.name.endswith(f".{ending}"):
                taps.add(call.sibling(name), x)


def ignore(_taps: Taps, _call: Call, _output: Any) -> None:
    pass


def fused(*parts: str, whole: bool) -> "Rule":
    def split(taps: Taps, call: Call, output: Tensor) -> None:
        if whole:
            taps.add(call.name, output)
        for name, part in zip(parts, output.chunk(len(parts), dim=-1), strict=True):
            taps.add(call.sibling(name), part)

    return split


def feed_forward(taps: Taps, call: Call, output: Tensor) -> None:
    if hasattr(call.module, "experts"):
        taps.add(call.name, output)


def experts(taps: Taps, call: Call, output: Tensor) -> None:
    if hasattr(call.enclosing().module, "shared_experts"):
        taps.add(call.name, output)


def router(taps: Taps, call: Call, output: tuple[Tensor, Tensor, Tensor]) -> None:
    logits, weights, picks = output
    scores = None
    if hasattr(call.module, "e_score_correction_bias"):
        scores = call.module.score_fn(logits) + call.module.e_score_correction_bias
    elif not hasattr(call.module, "tid2eid"):
        scores = logits.float().softmax(dim=-1)
    taps.add(call.name, logits)
    taps.add_picks(call.sibling("routes"), picks, scores, weights)


def stream_mixer(taps: Taps, call: Call, output: Any) -> None:
    """The head's only reads; a sublayer's also writes and mixes."""
    is_head = isinstance(output, Tensor)
    reading = call.functions[torch.sigmoid][1] + (call.module.eps if is_head else call.module.hc_eps)
    weights = reading if is_head else torch.cat([reading, output[0], output[1].flatten(2)], dim=-1)
    taps.add(f"{call.name}.logits", call.functions[functional.linear][1])
    taps.add(f"{call.name}.weights", weights)
    taps.add(call.name, output if is_head else output[2])


def summary_norm(taps: Taps, call: Call, output: Tensor) -> None:
    taps.add_blocks(call.name, output, call.enclosing().module.compress_rate)


def compressor(taps: Taps, call: Call, output: tuple[Tensor, Tensor]) -> None:
    taps.add_blocks(f"{call.name}.k_rotated", output[0], call.module.compress_rate)


def head_weights(taps: Taps, call: Call, output: Tensor) -> None:
    owner = call.enclosing().module
    taps.add(call.name, output.float() * owner.softmax_scale * owner.weights_scaling)


def scorer(_taps: Taps, call: Call, output: Tensor) -> None:
    call.enclosing().results["scores"] = output[0]


def indexer(taps: Taps, call: Call, output: Tensor) -> None:
    scores, picks = call.results["scores"], output[0]
    positions, keys = (torch.arange(size, device=scores.device) for size in scores.shape)
    is_unfinished = keys >= (positions[:, None] + 1) // call.module.compress_rate
    picks = functional.pad(picks, (0, call.module.index_topk - picks.shape[1]), value=-1)
    taps.add_picks(f"{call.name}.picks", picks, scores.masked_fill(is_unfinished, -math.inf))


Rule = Callable[[Taps, Call, Any], None]

# What to make of a module's output, by the end of its name. The first that fits applies.
RULES: dict[str, Rule] = {
    r"model|transformer|lm_head|self_attn|attn|conv|shared_experts": ignore,
    r"act_fn|score_fn|rotary_emb|\w*dropout": ignore,
    r"c_attn": fused("query", "key", "value", whole=False),
    r"conv\.in_proj": fused("input_gate", "output_gate", "value", whole=True),
    r"mlp|feed_forward": feed_forward,
    r"experts": experts,
    r"mlp\.gate": router,
    r"attn_hc|ffn_hc|hc_head": stream_mixer,
    r"(compressor|indexer)\.kv_norm": summary_norm,
    r"compressor": compressor,
    r"scorer\.weights_proj": head_weights,
    r"scorer": scorer,
    r"indexer": indexer,
}


def rule_for(name: str) -> Rule | None:
    return next((rule for ending, rule in RULES.items() if re.search(rf"(^|\.)({ending})$", name)), None)


def plain_name(name: str) -> str:
    """A model with vision holds its decoder one level down."""
    return re.sub(r"^model\.language_model", "model", name)
