"""Qwen3.5's draft head (multi-token prediction) in plain PyTorch, because transformers does not have it.

It follows the published description and vLLM's reading of the `mtp.*` tensors.
"""

import torch
from torch import Tensor
from torch.nn import Module, functional

from bench.blocks import Config


class DraftHead(Module):
    def __init__(self, config: Config, weights: dict[str, Tensor], embedding: Tensor, head: Tensor) -> None:
        """`weights` are float32, under their names after "mtp.", with the experts one by one."""
        super().__init__()
        self.config, self.weights, self.embedding, self.head = config, weights, embedding, head

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name: str, x: Tensor) -> Tensor:
        size = (x.square().mean(dim=-1, keepdim=True) + self.config["rms_norm_eps"]).sqrt()
        return x / size * (1 + self.weights[f"{name}.weight"])

    def rotated(self, x: Tensor) -> Tensor:
        """`x` is [positions, heads, head_dim]. Only the differences between positions matter."""
        rope = self.config.get("rope_parameters", self.config)
        pairs = int(x.shape[-1] * rope["partial_rotary_factor"]) // 2
        angles = torch.arange(len(x))[:, None, None] * rope["rope_theta"] ** (-torch.arange(pairs) / pairs)
        turned = torch.complex(x[..., :pairs], x[..., pairs : 2 * pairs]) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag, x[..., 2 * pairs :]], dim=-1)

    def attention(self, name: str, x: Tensor) -> Tensor:
        dim = self.config["head_dim"]
        q, gate = self.linear(f"{name}.q_proj", x).unflatten(1, (-1, 2, dim)).unbind(2)
        k, v = (self.linear(f"{name}.{part}_proj", x).unflatten(1, (-1, dim)) for part in "kv")
        q, k = self.rotated(self.norm(f"{name}.q_norm", q)), self.rotated(self.norm(f"{name}.k_norm", k))
        by_head = (part.transpose(0, 1) for part in (q, k, v))
        mixed = functional.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
        return self.linear(f"{name}.o_proj", (mixed.transpose(0, 1) * gate.sigmoid()).flatten(1))

    def mlp(self, name: str, x: Tensor) -> Tensor:
        gate, up = self.linear(f"{name}.gate_proj", x), self.linear(f"{name}.up_proj", x)
        return self.linear(f"{name}.down_proj", functional.silu(gate) * up)

    def mixture(self, name: str, x: Tensor) -> Tensor:
        scores = self.linear(f"{name}.gate", x).softmax(dim=-1)
        chosen = scores * (scores >= scores.topk(self.config["num_experts_per_tok"]).values[:, -1:])
        shares = chosen / chosen.sum(dim=-1, keepdim=True)
        routed = sum(share[:, None] * self.mlp(f"{name}.experts.{e}", x) for e, share in enumerate(shares.T))
        shared = self.mlp(f"{name}.shared_expert", x)
        return routed + self.linear(f"{name}.shared_expert_gate", x).sigmoid() * shared

    def forward(self, ids: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """From each token and the hidden state of the one before it, gives logits and a hidden state."""
        token = self.norm("pre_fc_norm_embedding", self.embedding[ids])
        x = self.linear("fc", torch.cat([token, self.norm("pre_fc_norm_hidden", previous)], dim=-1))
        x = x + self.attention("layers.0.self_attn", self.norm("layers.0.input_layernorm", x))
        feed_forward = self.mixture if "num_experts" in self.config else self.mlp
        x = x + feed_forward("layers.0.mlp", self.norm("layers.0.post_attention_layernorm", x))
        hidden = self.norm("norm", x)
        return hidden @ self.head.T, hidden

    def draft(self, ids: Tensor, decoder_states: Tensor, steps: int) -> Tensor:
        """The logits at every position but the first, and after `steps` greedy drafts of the head's own."""
        ids, previous = ids[1:], decoder_states[:-1]
        for _ in range(steps):
            logits, hidden = self(ids, previous)
            ids, previous = torch.cat([ids, logits[-1:].argmax(dim=-1)]), torch.cat([previous, hidden[-1:]])
        return self(ids, previous)[0]
