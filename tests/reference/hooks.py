"""Records a model's activations, with the inputs of its FP8 matrices rounded where the case asks for it."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from telquel.reference import record
from telquel.reference._loading import load_transformers

from .makers import Entries
from .models import for_transformers, stored_entries
from .taps import TOLERANCE, Tapped, Taps
from .traces import checkpoint_digest

E4M3_MAX = 448.0
# Several times what another order of float32 sums moves an input by, as a share of its row's size.
NUDGE = 3e-6
PROMPTS_TO_TRY = 5000
DUMPED = {role: f".self_attn.{role}_proj" for role in "qkv"} | {
    "attn": ".self_attn.o_proj",
    "post_attn": ".post_attention",
    "ffn": ".mlp.down_proj",
    "post_ffn": "",
}


def rounded(x: Tensor, scale: Tensor | None, group: int) -> Tensor:
    """`x` through E4M3 and back. Without a static scale, each group of a token's inputs gets its own."""
    parts = []
    for part in x.split(group, dim=-1):
        a = part.abs().amax(dim=-1, keepdim=True) / E4M3_MAX if scale is None else scale
        parts.append((part / a).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).float() * a)
    return torch.cat(parts, dim=-1)


class Rounding:
    """Rounds the inputs of every projection, and notes whether the last pass makes a good test."""

    def __init__(self, model: torch.nn.Module, case: Tapped, stored: Entries) -> None:
        self.is_static = case.rounding == "static"
        self.group = 128 if case.rounding == "per 128 inputs" else 1 << 30
        self.could_flip = self.clamped = False
        for name, module in model.named_modules():
            if name.endswith("_proj"):
                scale_name = f"{name}.{case.model.scheme.storage_of(name).activation_name}"
                scale = stored[scale_name].float() if self.is_static else None
                module.register_forward_pre_hook(partial(self.apply, scale))

    def apply(self, scale: Tensor | None, _: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        size = x.square().mean(dim=-1, keepdim=True).sqrt()
        nudge = NUDGE * torch.maximum(size, x.abs())
        spread = rounded(x + nudge, scale, self.group) - rounded(x - nudge, scale, self.group)
        self.could_flip |= bool((spread.abs() > TOLERANCE * size).any())
        self.clamped |= self.is_static and bool((x.abs() > 1.1 * E4M3_MAX * scale).any())
        return rounded(x, scale, self.group)

    def accept(self) -> bool:
        is_good = not self.could_flip and self.clamped == self.is_static
        self.could_flip = self.clamped = False
        return is_good


def named_as_dumps(trace: Entries, layers: int) -> Entries:
    seen = {"embedding": trace["model.embed_tokens"]}
    for index in range(layers):
        seen |= {f"{index}.{name}": trace[f"model.layers.{index}{tap}"] for name, tap in DUMPED.items()}
    return {name: rows[None] for name, rows in seen.items()}


@torch.inference_mode()
def record_taps(case: Tapped, scratch: Path) -> Taps:
    model = load_transformers(for_transformers(case.model, scratch / "plain"), torch.float32)
    rounding = case.rounding and Rounding(model, case, stored_entries(case.model, scratch / "stored"))
    for seed in range(PROMPTS_TO_TRY):
        tokens = np.random.PCG64(seed).random_raw(case.model.prompt_tokens) % model.config.vocab_size
        model(torch.from_numpy(tokens.astype(np.int64))[None])
        if not rounding or rounding.accept():
            break
    else:
        raise SystemExit(f"in every prompt tried, {case.model.name} has an input that could round either way")
    record(model, tokens, scratch / "trace.safetensors")
    seen = named_as_dumps(load_file(scratch / "trace.safetensors"), len(model.model.layers))
    for index in range(len(model.model.layers)):
        seen[f"{index}.logits"] = model.lm_head(model.model.norm(seen[f"{index}.post_ffn"]))[0, -1]
    digest = np.array(checkpoint_digest(case.model.write(scratch / "model")))
    return {"tokens": tokens, "digest": digest} | {name: values.numpy() for name, values in seen.items()}
