"""The keys and tensor names that Ollama's converter writes, or once wrote, in place of llama.cpp's."""

import re
from dataclasses import replace

import numpy as np
import pytest

from bench.checkpoints import write_checkpoint
from gguf_files import architecture_of, describe, flattened, tensors_in, write_file
from predictions import predict
from reference.cases import TOLERANCE
from reference.gguf_cases import GGUF_CASES, GgufTrace, encode

IDS = [3, 1, 4, 1, 5, 9, 2, 6]
VISION = {"vision.block_count": 1, "image_token_id": 5, "vision_start_token_id": 6, "vision_end_token_id": 7}
MROPE = {"mrope_sections": [1, 1, 2], "rope.mrope_section": [1, 1, 2], "rope.mrope_interleaved": True}
HYBRID = {"attention.head_count_kv": [0, 0, 2], "attention.recurrent_layers": None}
EXPERTS = {"norm_top_k_prob": True}
MISTRAL = {"image_token_index": 10, "spatial_merge_size": 2, "mm.projector_bias": False}
YARN = {f"rope.scaling.yarn_{key}": None for key in ("beta_fast", "beta_slow", "log_multiplier")}
YARN |= {"rope.scaling.beta_fast": 2.0, "rope.scaling.beta_slow": 0.5, "rope.scaling.mscale": 1.0}
YARN |= {"rope.scaling.mscale_all_dim": 1.0, "attention.temperature_scale": None, "rope.scaling_beta": 0.1}

# The case, the architecture if it has another name, and the keys that differ. None removes a key.
LAYOUTS = {
    "llama": ("llama", None, {"attention.head_dim": 32, "rope.dimension_count": 64 // 4}),
    "mistral3": ("mistral3", None, MISTRAL | YARN),
    "no-scaling": ("llama-scaled", "mistral3", {"rope.scaling.type": "", "rope.scaling.factor": 0.0}),
    "qwen3moe": ("qwen3moe", None, EXPERTS | {"expert_feed_forward_length": None}),
    "lfm2": ("lfm2", None, {"feed_forward_length": 192}),
    "qwen35": ("qwen35", None, HYBRID | VISION | MROPE | {"ssm.v_head_reordered": True}),
    "qwen35moe": ("qwen35moe", None, HYBRID | EXPERTS | {"feed_forward_length": 0}),
    "qwen3next": ("qwen3next", None, HYBRID | EXPERTS),
    "qwen3next-as-qwen35moe": ("qwen3next", "qwen35moe", HYBRID | EXPERTS),
}


def write_as_ollama(path, case, architecture, keys):
    c, weights = flattened(case.config), case.weights()
    architecture = architecture or architecture_of(c)
    own = {key.partition(".")[2]: value for key, value in describe(c, weights).items()}
    own |= keys | {"block_count": c["layers"], "nextn_predict_layers": None}
    tensors = {}
    for name, (values, kind) in tensors_in(case, c, weights).items():
        name = name.replace("ssm_dt.bias", "ssm_dt").replace("token_embd_norm", "output_norm")
        name = re.sub(rf"^blk\.{c['layers']}\.", "mtp.layers.0.", name)  # a draft head, not converted
        tensors[name] = encode(values[None] if "gate_inp_shexp" in name else values, kind)
    metadata = {f"{architecture}.{key}": value for key, value in own.items()}
    return write_file(path, {"general.architecture": architecture} | metadata, tensors)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_matches_transformers(telquel, tmp_path, layout):
    name, architecture, keys = LAYOUTS[layout]
    case, trace = replace(GGUF_CASES[f"gguf-{name}"], fused=False), GgufTrace.load(f"gguf-{name}")
    model = write_as_ollama(tmp_path / "m.gguf", case, architecture, keys)
    found = predict(telquel, model, trace.tokens, tmp_path, "--precision", "f32", "--threads", 1)
    np.testing.assert_allclose(found.of(trace.top_ids), trace.top_logprobs, rtol=0, atol=TOLERANCE)


def test_a_draft_head_that_was_not_converted_is_skipped_quietly(telquel, tmp_path):
    model = write_as_ollama(tmp_path / "m.gguf", GGUF_CASES["gguf-qwen35"], None, HYBRID)
    assert "draft head" not in telquel("run", model, "--ids", "1,2", "--max-tokens", 1).stderr
    assert "mtp.layers.0.attn_norm.weight" in telquel("inspect", model, "--json").stdout


def test_keys_that_change_the_model_are_honoured(logits_after, load_error, tmp_path):
    def logits(case, keys):
        return logits_after(write_as_ollama(tmp_path / "m.gguf", case, None, keys), IDS)

    case = replace(GGUF_CASES["gguf-qwen3moe"], types={}, fused=False)
    expected = logits_after(write_checkpoint(case.config | {"norm_topk_prob": False}, tmp_path / "a"), IDS)
    np.testing.assert_allclose(logits(case, {"norm_top_k_prob": False}), expected, rtol=0, atol=1e-4)

    case = GGUF_CASES["gguf-qwen35"]
    assert np.abs(logits(case, {"ssm.v_head_reordered": False}) - logits(case, {})).max() > 0.01

    wrong = write_as_ollama(tmp_path / "m.gguf", GGUF_CASES["gguf-llama"], None, {"attention.head_dim": 8})
    assert "llama.attention.head_dim is '8'" in load_error(wrong)
