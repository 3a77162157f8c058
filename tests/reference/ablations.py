"""Ways to get a mixture of experts wrong. Each takes one mechanism out of a transformers model, in place."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.nn import Module
from transformers.models.deepseek_v4.modeling_deepseek_v4 import apply_rotary_pos_emb

Ablation = Callable[[Module], None]
NEVER = -1e9  # as a score


def parts(model: Module, kind: str) -> Iterator[Module]:
    """The modules whose class name ends in `kind`. CSA and HCA stand for those layers' compressors."""
    for module in model.modules():
        name = type(module).__name__
        if name.endswith("Compressor"):
            name += "HCA" if module.indexer is None else "CSA"
        if name.endswith(kind):
            yield module


def each(kind: str, change: Callable[[Module], object]) -> Ablation:
    def ablate(model: Module) -> None:
        for module in list(parts(model, kind)):
            change(module)

    return ablate


def setting(kind: str, attribute: str, change: Callable[[object], object]) -> Ablation:
    return each(kind, lambda module: setattr(module, attribute, change(getattr(module, attribute))))


def output(kind: str, change: Callable, child: str = "") -> Ablation:
    """`change` takes the module's first input and its output."""
    return each(
        kind,
        lambda module: module.get_submodule(child).register_forward_hook(lambda _, x, y: change(x[0], y)),
    )


def widen_window(model: Module) -> None:
    model.config.sliding_window += 1


def skip_inverse_rope(model: Module) -> None:
    def turn_again(attention: Module, _: Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        (x,) = inputs
        cos, sin = model.model.rotary_emb(x, torch.arange(x.shape[1])[None], attention.rope_layer_type)
        heads = x.reshape(*x.shape[:2], -1, attention.head_dim)
        return apply_rotary_pos_emb(heads, cos, sin, unsqueeze_dim=2).reshape(x.shape)

    for attention in parts(model, "Attention"):
        attention.o_a_proj.register_forward_pre_hook(partial(turn_again, attention))


def skip_yarn(rope: Module) -> None:
    rope.compress_inv_freq = rope.compute_default_rope_parameters(rope.config, "compress")[0]


def clamp_gate_below(expert: Module) -> None:
    expert.act_fn.register_forward_pre_hook(lambda _, x: x[0].clamp(min=-expert.limit))


def unturned(_: torch.Tensor, angles: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.ones_like(angles[0]), torch.zeros_like(angles[1])


def even_weights(_: torch.Tensor, routed: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    logits, weights, experts = routed
    return logits, weights.mean(dim=-1, keepdim=True).expand_as(weights), experts


def no_entries(_: torch.Tensor, compressed: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return compressed[0], torch.zeros_like(compressed[1])


DEEPSEEK: dict[str, Ablation] = {
    "window": widen_window,
    "sinks": each("Attention", lambda module: module.sinks.fill_(NEVER)),
    "values of the sinks": each("Attention", lambda module: module.sinks.zero_()),
    "norm of each query head": output("Attention", lambda x, _: x, "q_b_norm"),
    "inverse RoPE": skip_inverse_rope,
    "YaRN": each("RotaryEmbedding", skip_yarn),
    "RoPE by kind of layer": setting("Attention", "rope_layer_type", lambda _: "main"),
    "CSA entries": output("CSA", no_entries),
    "HCA entries": output("HCA", no_entries),
    "CSA overlap": each("CSA", lambda module: module.position_bias[:, : module.head_dim].fill_(NEVER)),
    **{
        f"{kind} ape": each(kind, lambda module: module.position_bias.zero_())
        for kind in ("CSA", "HCA", "Indexer")
    },
    **{f"{kind} RoPE": output(kind, unturned, "rotary_emb") for kind in ("CSA", "HCA", "Indexer")},
    "top-k": setting("Indexer", "index_topk", lambda count: count + 1),
    "stream mixing": output("HyperConnection", lambda _, y: (y[0], torch.eye(y[1].shape[-1]), y[2])),
    "direction of stream mixing": output("HyperConnection", lambda _, y: (y[0], y[1].mT, y[2])),
    "write weights": output("HyperConnection", lambda _, y: (torch.ones_like(y[0]), *y[1:])),
    "read weights": output("HyperConnection", lambda x, y: (*y[:2], x.mean(dim=2))),
    "Sinkhorn iterations": setting("HyperConnection", "hc_sinkhorn_iters", lambda _: 1),
    "head mix": output("HyperHead", lambda x, _: x.mean(dim=2)),
    "hash routing": setting("HashRouter", "tid2eid", lambda table: table.roll(1, dims=0)),
    "weights of hashed experts": output("HashRouter", even_weights),
    "weights of chosen experts": output("TopKRouter", even_weights),
    "router bias": each("TopKRouter", lambda module: module.e_score_correction_bias.zero_()),
    "routed scaling factor": setting("Router", "routed_scaling_factor", lambda _: 1.0),
    "shared expert": output("MLP", lambda _, y: torch.zeros_like(y)),
    "clamp in routed experts": setting("Experts", "limit", lambda _: math.inf),
    "clamp in the shared expert": setting("MLP", "limit", lambda _: math.inf),
    "gate capped only from above": each("Experts", clamp_gate_below),
}

QWEN: dict[str, Ablation] = {
    "top-k": setting("TopKRouter", "top_k", lambda count: count + 1),
    "norm_topk_prob": setting("TopKRouter", "norm_topk_prob", lambda is_on: not is_on),
    "weights of chosen experts": output("TopKRouter", even_weights),
}


def ablations_of(model: Module) -> dict[str, Ablation]:
    if model.config.model_type == "deepseek_v4":
        return DEEPSEEK
    return QWEN | ({"window": widen_window} if model.config.sliding_window else {})
