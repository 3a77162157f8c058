"""What is measured. A new row is one more entry in ROWS."""

from dataclasses import dataclass

from bench.tensors import Config


@dataclass(frozen=True)
class Row:
    name: str
    config: Config
    dtype: str
    prompt: int  # tokens prefilled, from an empty context
    generate: int  # tokens decoded, after `depth` untimed ones
    depth: int = 0
    repeats: int = 1  # timings averaged within a round; short tests need several
    nano: bool = False  # stored as a NANO file, which inference.cpp can run too


NANO_51M: Config = {
    "model_type": "gpt2",
    "n_layer": 8,
    "n_head": 8,
    "n_embd": 512,
    "n_positions": 256,
    "vocab_size": 50257,
}

SMOLLM2_135M: Config = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e5,
    "tie_word_embeddings": True,
}

# Two full-size layers of Devstral Small 2, under a small vocabulary.
DEVSTRAL_SLICE: Config = {
    "model_type": "mistral",
    "num_hidden_layers": 2,
    "hidden_size": 5120,
    "intermediate_size": 32768,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 4096,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e8,
    "sliding_window": None,
}

ROWS = {
    row.name: row
    for row in (
        Row("nano-51m", NANO_51M, "F32", prompt=128, generate=120, depth=128, repeats=3, nano=True),
        Row("smollm2-512", SMOLLM2_135M, "BF16", prompt=512, generate=128, repeats=2),
        Row("smollm2-4096", SMOLLM2_135M, "BF16", prompt=4096, generate=64, depth=4096),
        Row("devstral-slice", DEVSTRAL_SLICE, "BF16", prompt=256, generate=32, repeats=2),
    )
}
