"""Writes tokenizers as GGUF metadata with the gguf package, in the layout of llama.cpp's converter.

Metadata is a dict here. A key without a dot stands for tokenizer.ggml.KEY.
"""

import json

import gguf
import safetensors.torch
import torch
from gguf import TokenType

from bench.checkpoints import write_checkpoint
from byte_tokenizers import byte_tokenizer

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def of_bpe(spec, pre, padding=0):
    """The metadata for a tokenizer.json of byte-level BPE."""
    tokens = {i: (token, TokenType.NORMAL) for token, i in spec["model"]["vocab"].items()}
    for added in spec["added_tokens"]:
        is_control = added["special"] or added["content"].startswith(("<|", "<｜"))
        tokens[added["id"]] = (added["content"], TokenType.CONTROL if is_control else TokenType.USER_DEFINED)
    rows = [tokens.get(i, (f"[PAD{i}]", TokenType.UNUSED)) for i in range(max(tokens) + 1 + padding)]
    return {
        "model": "gpt2",
        "pre": pre,
        "tokens": [token for token, _ in rows],
        "token_type": [int(kind) for _, kind in rows],
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in spec["model"]["merges"]],
    }


def of_bytes(controls, markers=(), pre="gpt-2"):
    """The control tokens, the 256 bytes, the token "ab", and then the markers, which are user-defined."""
    spec = json.loads(byte_tokenizer(controls=list(controls)).to_str())
    first = len(controls) + 256
    spec["model"] |= {"vocab": spec["model"]["vocab"] | {"ab": first}, "merges": ["a b"]}
    spec["added_tokens"] += [
        {"id": i, "content": marker, "special": False} for i, marker in enumerate(markers, first + 1)
    ]
    return of_bpe(spec, pre)


def of_pieces(pieces):
    """The metadata for a SentencePieceProcessor."""
    kinds = {
        TokenType.UNKNOWN: pieces.is_unknown,
        TokenType.CONTROL: pieces.is_control,
        TokenType.BYTE: pieces.is_byte,
    }
    ids = range(len(pieces))
    return {
        "model": "llama",
        "pre": "default",
        "tokens": [pieces.id_to_piece(i) for i in ids],
        "scores": [pieces.get_score(i) for i in ids],
        "token_type": [int(next((k for k, has in kinds.items() if has(i)), TokenType.NORMAL)) for i in ids],
        "bos_token_id": pieces.bos_id(),
        "eos_token_id": pieces.eos_id(),
    }


def add_metadata(writer, metadata):
    """A value of None is left out."""
    for name, value in metadata.items():
        key = name if "." in name else f"tokenizer.ggml.{name}"
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def write(path, metadata, architecture="llama", tensors=None, **splitting):
    """Returns the file, or its first part. A tensor of uint16 holds bf16 values."""
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    add_metadata(writer, metadata)
    for name, values in (tensors or {}).items():
        writer.add_tensor(
            name, values, raw_dtype=gguf.GGMLQuantizationType.BF16 if values.dtype == "uint16" else None
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def llama_of(folder):
    """The metadata and the tensors for the Llama in `folder`, whose weights are bf16."""
    config = json.loads((folder / "config.json").read_text())
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    metadata = {
        "llama.block_count": layers,
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": heads,
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
    }
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), {}
    for name, values in safetensors.torch.load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # GGUF's RoPE pairs adjacent rows
            halves = values.reshape(-1, 2, config["hidden_size"] // heads // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        stored = values.float() if values.ndim == 1 else values.view(torch.uint16)
        tensors[names.get_name(name, try_suffixes=(".weight",))] = stored.numpy()
    return metadata, tensors


def tiny_llama(folder, vocabulary, seed=0):
    """Like llama_of(), for random weights that take a few megabytes."""
    config = {
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": 128,
        "intermediate_size": 2048,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
    }
    write_checkpoint(config, folder, dtype="BF16", seed=seed)
    return llama_of(folder)
