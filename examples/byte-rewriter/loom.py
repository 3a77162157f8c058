"""Loom, a small byte-level language model: convolution and attention side by side in every tier."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTROL_TOKENS = ("<pad>", "<bos>", "<eos>")  # their ids follow the 256 bytes'
PAD, BOS, EOS = range(256, 256 + len(CONTROL_TOKENS))


@dataclass(frozen=True)
class Settings:
    width: int = 64
    tiers: int = 3
    heads: int = 4
    taps: int = 5
    expansion: int = 3
    windows: tuple[int | None, ...] = (16, None, None)  # repeated over the tiers; None sees everything
    rope_base: float = 1000.0
    max_position_embeddings: int = 1024


class Near(nn.Module):
    def __init__(self, s: Settings) -> None:
        super().__init__()
        self.gather = nn.Linear(s.width, s.width, bias=False)
        self.blend = nn.Conv1d(s.width, s.width, s.taps, groups=s.width)
        self.spread = nn.Linear(s.width, s.width, bias=False)
        self.gain = nn.Parameter(torch.ones(s.width))
        self.history = s.taps - 1

    def forward(self, x: Tensor) -> Tensor:
        channels_first = functional.pad(self.gather(x).transpose(1, 2), (self.history, 0))
        y: Tensor = self.spread(functional.silu(self.blend(channels_first).transpose(1, 2)))
        return y * self.gain


def rotate(x: Tensor, base: float) -> Tensor:
    """Turns neighbouring pairs in the first half of each head. x is [batch, heads, positions, head width]."""
    turned, kept = x.chunk(2, dim=-1)
    frequencies = 1 / base ** (torch.arange(0, turned.shape[-1], 2) / turned.shape[-1])
    angles = torch.arange(x.shape[2])[:, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    even, odd = turned[..., 0::2], turned[..., 1::2]
    pairs = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
    return torch.cat([pairs.flatten(-2), kept], dim=-1)


class Far(nn.Module):
    def __init__(self, s: Settings, window: int | None) -> None:
        super().__init__()
        self.ask = nn.Linear(s.width, 3 * s.width, bias=False)
        self.answer = nn.Linear(s.width, s.width, bias=False)
        self.heads, self.base, self.window = s.heads, s.rope_base, window

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        q, k, v = self.ask(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mask = None
        if self.window is not None:
            mask = torch.ones(length, length, dtype=torch.bool).tril().triu(1 - self.window)
        mixed = functional.scaled_dot_product_attention(
            rotate(q, self.base), rotate(k, self.base), v, mask, is_causal=mask is None
        )
        y: Tensor = self.answer(mixed.transpose(1, 2).flatten(2))
        return y


class Think(nn.Module):
    def __init__(self, s: Settings) -> None:
        super().__init__()
        self.widen = nn.Linear(s.width, s.expansion * s.width)
        self.narrow = nn.Linear(s.expansion * s.width, s.width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.narrow(functional.relu(self.widen(x)).square())
        return y


class Tier(nn.Module):
    def __init__(self, s: Settings, index: int) -> None:
        super().__init__()
        self.before_mixing = nn.LayerNorm(s.width)
        self.near = Near(s)
        self.far = Far(s, s.windows[index % len(s.windows)])
        self.before_thinking = nn.LayerNorm(s.width)
        self.think = Think(s)

    def forward(self, x: Tensor) -> Tensor:
        h = self.before_mixing(x)
        x = x + (self.near(h) + self.far(h))
        y: Tensor = x + self.think(self.before_thinking(x))
        return y


class Output(NamedTuple):
    logits: Tensor


class Loom(nn.Module):
    def __init__(self, s: Settings) -> None:
        super().__init__()
        vocabulary = 256 + len(CONTROL_TOKENS)
        self.alphabet = nn.Embedding(vocabulary, s.width)
        nn.init.normal_(self.alphabet.weight, std=s.width**-0.5)
        self.tiers = nn.ModuleList(Tier(s, index) for index in range(s.tiers))
        self.settle = nn.LayerNorm(s.width)
        self.readout = nn.Linear(s.width, vocabulary, bias=False)
        self.settings = s

    def forward(self, input_ids: Tensor, return_last_logits: bool = False) -> Output:
        x = self.alphabet(input_ids) * self.settings.width**0.5
        for tier in self.tiers:
            x = tier(x)
        return Output(self.readout(self.settle(x[:, -1:] if return_last_logits else x)))


def load_model_bundle(checkpoint: Path, *_torch_modules: object) -> Loom:
    """The hook that `python -m telquel.reference --architecture-script` calls."""
    config = json.loads((checkpoint / "config.json").read_text())
    model = Loom(Settings(**{field.name: config[field.name] for field in fields(Settings)}))
    model.load_state_dict(torch.load(checkpoint / "model.pt", weights_only=True))
    return model.eval()
