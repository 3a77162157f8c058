"""Tiny models that transformers itself builds, saves and runs."""

import numpy as np
import torch
import transformers

IDS = [(7 * i * i + 3) % 250 for i in range(24)]
SIZES = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "bos_token_id": None,
    "eos_token_id": None,
}


def build(model_type="llama", **keys):
    """Its weights are large enough for any misreading to move the logits, and its biases are not zero."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | {"initializer_range": 0.08} | keys)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    return model


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def last_logits(model):
    with torch.no_grad():
        return model(torch.tensor([IDS])).logits[0, -1].float().numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)
