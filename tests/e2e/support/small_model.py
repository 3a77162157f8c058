"""A model with a file of every kind, which loads in milliseconds."""

import json

from bench.checkpoints import write_checkpoint, write_nano
from vocabularies import BYTE_ALPHABET

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 260,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 1 << 17,
    "rms_norm_eps": 0.125,
    "rope_theta": 100.5,
}
NANO = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 32}
# A byte's id is its value. 256 is "th", 257 is "the", and 258 is <end>.
VOCABULARY = {chr(byte).translate(BYTE_ALPHABET): byte for byte in range(256)} | {"th": 256, "the": 257}
TEMPLATE = """{% for message in messages %}
«{{ message.role }}» {{ message.content }}{{ eos_token }}
{% endfor %}
"""
MESSAGES = [{"role": "user", "content": "the café 🦀"}]
SETTINGS = {
    "vocab.json": VOCABULARY,
    "added_tokens.json": {"<end>": 258},
    "special_tokens_map.json": {"eos_token": "<end>"},
    "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "unk_token": None, "bos_token": None},
    "generation_config.json": {"do_sample": True, "temperature": 0.75, "top_p": 0.875},
}


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def write(folder):
    write_checkpoint(CONFIG, folder, shards=2)
    texts = {name: as_json(value) for name, value in SETTINGS.items()} | {
        "merges.txt": "#version: 0.2\nt h\nth e\n",
        "chat_template.jinja": TEMPLATE,
        "CHAT_SYSTEM_PROMPT.txt": "Sé brief.\nBe kind.\n",
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    return folder


def write_for_pipe(path):
    return write_nano(NANO, path)
