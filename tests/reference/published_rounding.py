"""DeepSeek's three roundings, as hooks on transformers, traced on tokens for which none could go either way.

One value that rounds the other way changes many in the next matrix, so two correct programs soon differ by
as much as the rounding does. Each token is therefore drawn again until nothing at its position is near a tie.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Module

from .ablations import parts
from .cases import Tiny
from .experts import PICK_MARGIN, MixtureTrace
from .hooks import E4M3_MAX, NUDGE
from .record_experts import load_twice, logprobs, trace_of, watch_picks

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
ATTENTION_INPUTS = ("q_a_proj", "q_b_proj", "kv_proj", "o_b_proj")


@dataclass(frozen=True)
class Recipe:
    """The defaults are DeepSeek's."""

    attention_inputs: tuple[str, ...] = ATTENTION_INPUTS
    indexer_input: bool = True
    shared_expert: bool = True
    routed_experts: bool = True
    weight_before_w2: bool = True
    entries: tuple[str, ...] = ("Attention", "CSA", "HCA")
    indexer_queries: bool = True
    indexer_keys: bool = True
    hadamard: bool = True
    powers_of_two: bool = True


MISTAKES = {
    **{
        f"input of {name}": {"attention_inputs": tuple(other for other in ATTENTION_INPUTS if other != name)}
        for name in ATTENTION_INPUTS
    },
    "exact input of o_a_proj": {"attention_inputs": (*ATTENTION_INPUTS, "o_a_proj")},
    "window entries": {"entries": ("CSA", "HCA")},
    "CSA entries": {"entries": ("Attention", "HCA")},
    "HCA entries": {"entries": ("Attention", "CSA")},
    **{name: {name: False} for name, value in vars(Recipe()).items() if value is True},
}


def nearest_e4m3(x: Tensor) -> Tensor:
    return x.to(torch.float8_e4m3fn).float()


def nearest_e2m1(x: Tensor) -> Tensor:
    middles = (E2M1[1:] + E2M1[:-1]) / 2
    below, above = (torch.bucketize(x.abs(), middles, right=right) for right in (False, True))
    return E2M1[torch.where(below % 2 == 0, below, above)] * x.sign()


def hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / size**0.5


class Rounded:
    """A copy of a model that follows a recipe. Tensors are rounded with positions along their second axis."""

    def __init__(self, model: Module, recipe: Recipe) -> None:
        self.model, self.recipe = copy.deepcopy(model), recipe
        self.length = 0
        self.could_flip = False  # at the last position of a pass
        self.model.register_forward_pre_hook(self.begin)
        for attention in parts(self.model, "Attention"):
            self.round_inputs(attention, recipe.attention_inputs)
        for indexer in parts(self.model, "Indexer"):
            self.round_inputs(indexer, ["q_b_proj"] if recipe.indexer_input else [])
            indexer.scorer.register_forward_pre_hook(self.round_for_indexer)
        for expert in parts(self.model, "MLP"):
            self.round_inputs(expert, ["gate_proj", "up_proj", "down_proj"] if recipe.shared_expert else [])
        for experts in parts(self.model, "Experts") if recipe.routed_experts else ():
            experts.forward = partial(self.routed_experts, experts)
        # RoPE follows the norm, but leaves the rounded values alone.
        for module in [module for kind in recipe.entries for module in parts(self.model, kind)]:
            module.kv_norm.register_forward_hook(
                partial(self.round_entry, getattr(module, "compress_rate", 1))
            )

    def begin(self, _: Module, inputs: tuple[Tensor]) -> None:
        self.length, self.could_flip = inputs[0].shape[1], False

    def scaled(self, x: Tensor, group: int, nearest: Callable, largest: float, least: float) -> Tensor:
        groups = x.unflatten(-1, (-1, group))
        scale = groups.abs().amax(dim=-1, keepdim=True).clamp(min=least) / largest
        if self.recipe.powers_of_two:
            scale = scale.double().log2().ceil().exp2().float()
        return (nearest((groups / scale).clamp(-largest, largest)) * scale).flatten(-2)

    def watched(self, rounding: Callable[[Tensor], Tensor], x: Tensor, ratio: int) -> Tensor:
        """`x` has a row for every `ratio` positions."""
        if self.length % ratio == 0:
            last = x[:, self.length // ratio - 1].float()
            nudge = NUDGE * torch.maximum(last.square().mean(dim=-1, keepdim=True).sqrt(), last.abs())
            self.could_flip |= not torch.equal(rounding(last + nudge), rounding(last - nudge))
        return rounding(x.float()).to(x.dtype)

    def fp8(self, x: Tensor, group: int = 128, ratio: int = 1) -> Tensor:
        return self.watched(lambda v: self.scaled(v, group, nearest_e4m3, E4M3_MAX, 1e-4), x, ratio)

    def fp4(self, x: Tensor, ratio: int = 1) -> Tensor:
        return self.watched(lambda v: self.scaled(v, 32, nearest_e2m1, 6.0, 6 * 2.0**-126), x, ratio)

    def round_inputs(self, module: Module, names: list[str] | tuple[str, ...]) -> None:
        for name in names:
            module.get_submodule(name).register_forward_pre_hook(lambda _, x: self.fp8(x[0]))

    def round_entry(self, ratio: int, _: Module, __: object, entries: Tensor) -> Tensor:
        rotary = self.model.config.qk_rope_head_dim
        return torch.cat([self.fp8(entries[..., :-rotary], 64, ratio), entries[..., -rotary:]], dim=-1)

    def round_for_indexer(self, _: Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        queries, keys, x = inputs
        if self.recipe.hadamard:
            queries, keys = ((v.float() @ hadamard(v.shape[-1])).to(v.dtype) for v in (queries, keys))
        queries = self.fp4(queries) if self.recipe.indexer_queries else queries
        return queries, self.fp4(keys, ratio=4) if self.recipe.indexer_keys else keys, x

    def routed_experts(self, experts: Module, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        """Every expert takes every token, and then the chosen ones are picked."""
        x, weights, rows = self.fp8(x[None])[0], weights[..., None], torch.arange(len(x))[:, None]
        inner = experts._apply_gate(torch.einsum("ti,eoi->teo", x, experts.gate_up_proj)[rows, chosen])
        before, after = (weights, 1.0) if self.recipe.weight_before_w2 else (1.0, weights)
        inner = self.fp8((inner * before).to(x.dtype)[None])[0]
        outputs = torch.einsum("tki,eoi->tkeo", inner, experts.down_proj)
        return (outputs[rows, torch.arange(chosen.shape[1]), chosen] * after).sum(dim=1).to(x.dtype)


def tokens_without_ties(model: Module, count: int) -> tuple[NDArray[np.uint16], float]:
    rounded, generator = Rounded(model, Recipe()), np.random.PCG64(0)
    gaps, tokens, margins = watch_picks(rounded.model), [], []
    for position in range(count):
        for token in np.argsort(generator.random_raw(model.config.vocab_size)):
            gaps.clear()
            logprobs(rounded.model, np.array([*tokens, token]))
            margin = min(float(gap[-1]) for gap in gaps)
            if margin > PICK_MARGIN and not rounded.could_flip:
                break
        else:
            raise SystemExit(f"every token comes close to a tie at position {position}")
        tokens.append(token)
        margins.append(margin)
    return np.array(tokens, dtype=np.uint16), min(margins)


@torch.no_grad()
def record_rounded(case: Tiny, scratch: Path) -> MixtureTrace:
    model, bfloat16 = load_twice(case, scratch)
    tokens, margin = tokens_without_ties(model, case.prompt_tokens)
    wrong = ((name, Rounded(model, replace(Recipe(), **keys)).model) for name, keys in MISTAKES.items())
    exact, bfloat16 = (Rounded(each, Recipe()).model for each in (model, bfloat16))
    return trace_of(case, scratch, tokens, margin, exact=exact, bfloat16=bfloat16, wrong=wrong)
