"""A model with the maths and the tensor names of nanoGPT's, as the reference for its checkpoints."""

import torch
from torch import nn

ARGUMENTS = {"n_layer": 2, "n_head": 3, "n_embd": 48, "block_size": 96, "bias": False, "vocab_size": 70}


class Block(nn.Module):
    def __init__(self, width, heads, bias):
        super().__init__()
        self.heads = heads
        self.ln_1 = nn.LayerNorm(width, bias=bias)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width, bias), "c_proj": nn.Linear(width, width, bias)}
        )
        self.ln_2 = nn.LayerNorm(width, bias=bias)
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width, bias), "c_proj": nn.Linear(4 * width, width, bias)}
        )

    def forward(self, x, approximate):
        q, k, v = self.attn.c_attn(self.ln_1(x)).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn.c_proj(mixed.transpose(0, 1).flatten(1))
        return x + self.mlp.c_proj(nn.functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate=approximate))


class NanoGpt(nn.Module):
    """Its random weights are large enough for the two kinds of GELU to differ by more than 1e-3."""

    def __init__(self, seed=0, **changes):
        super().__init__()
        self.arguments = a = ARGUMENTS | changes
        width = a["n_embd"]
        self.transformer = nn.ModuleDict(
            {
                "wte": nn.Embedding(a["vocab_size"], width),
                "wpe": nn.Embedding(a["block_size"], width),
                "h": nn.ModuleList(Block(width, a["n_head"], a["bias"]) for _ in range(a["n_layer"])),
                "ln_f": nn.LayerNorm(width, bias=a["bias"]),
            }
        )
        self.lm_head = nn.Linear(width, a["vocab_size"], bias=False)
        self.lm_head.weight = self.transformer.wte.weight
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            spread = 1 if "wte" in name or "wpe" in name else 0.2
            mean = 1 if "ln_" in name and name.endswith("weight") else 0
            nn.init.normal_(parameter, mean, spread, generator)

    def forward(self, ids, approximate="none"):
        x = self.transformer.wte(torch.tensor(ids)) + self.transformer.wpe.weight[: len(ids)]
        for block in self.transformer.h:
            x = block(x, approximate)
        return self.lm_head(self.transformer.ln_f(x))

    def last_logits(self, ids, approximate="none"):
        with torch.no_grad():
            return self(ids, approximate)[-1].numpy()

    def checkpoint(self, dataset="openwebtext"):
        """What train.py saves as ckpt.pt, after a step that leaves the weights as they are."""
        optimizer = torch.optim.AdamW(self.parameters(), lr=0)
        self([1, 2]).sum().backward()
        optimizer.step()
        return {
            "model": self.state_dict(),
            "optimizer": optimizer.state_dict(),
            "model_args": self.arguments | {"dropout": 0.0},
            "iter_num": 1,
            "best_val_loss": torch.tensor(3.5),
            "config": {"dataset": dataset, "n_head": 12, "compile": True},
        }
