"""GGUF's types against the `gguf` package, and its architectures against transformers."""

import functools
from dataclasses import replace

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from common import as_argument
from gguf_files import write_gguf
from predictions import draft_logits, predict
from reference.cases import TOLERANCE
from reference.gguf_cases import FOLDER, GGUF_CASES, LLAMA, Encoded, GgufCase, GgufTrace

BLOCK_TYPES = (
    "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 NVFP4 "
    "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S"
)
ROWS, WIDTH = 64, 512
EMBEDDING_ONLY = GgufCase(
    LLAMA | {"vocab_size": ROWS, "hidden_size": WIDTH, "intermediate_size": 1, "num_hidden_layers": 1}
)
PROMPT = 29


def random_blocks(kind):
    """Random bytes, but for the blocks whose scales would overflow a forward pass."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = ROWS * WIDTH // values
    blocks = np.random.default_rng(int(kind)).integers(0, 256, (4 * count, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        is_usable = np.abs(gguf.dequantize(blocks, kind)).max(axis=1) < 1e15
    if kind == gguf.GGMLQuantizationType.NVFP4:
        # Scales are unsigned, so no file has the negative NaN. The package reads it as 480, and telquel as 0.
        is_usable &= (blocks[:, :4] != 0xFF).all(axis=1)
    return blocks[is_usable][:count].reshape(ROWS, -1)


@pytest.mark.parametrize("name", BLOCK_TYPES.split())
def test_random_blocks_decode_as_in_the_gguf_package(telquel, tmp_path, name):
    """The op suite holds every other back end to the reference back end."""
    embedding = Encoded(name, random_blocks(gguf.GGMLQuantizationType[name]))
    model = write_gguf(tmp_path / "model.gguf", EMBEDDING_ONLY, tensors={"token_embd.weight": embedding})
    taps = ("--taps", tmp_path / "taps.safetensors", "--tap", "model.embed_tokens")
    telquel(
        "run", model, "--ids", as_argument(range(ROWS)), "--prefill-only", "--devices", "reference", *taps
    )
    np.testing.assert_array_equal(load_file(taps[1])["model.embed_tokens"], embedding.values())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @functools.cache
    def write(name):
        case = GGUF_CASES[name]
        assert case.digest() == GgufTrace.load(name).digest, "see tests/reference/regenerate.py"
        return write_gguf(tmp_path_factory.mktemp("model") / "model.gguf", case)

    return write


def test_every_trace_has_a_case():
    assert {path.stem for path in FOLDER.iterdir()} == set(GGUF_CASES)


@pytest.mark.parametrize("name", GGUF_CASES)
def test_f32_matches_transformers_on_the_dequantised_weights(telquel, model, tmp_path, name):
    trace = GgufTrace.load(name)
    found = predict(telquel, model(name), trace.tokens, tmp_path, "--precision", "f32", "--threads", 1)
    np.testing.assert_allclose(found.of(trace.top_ids), trace.top_logprobs, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", GGUF_CASES)
def test_logits_do_not_depend_on_threads_or_batch_size(telquel, model, tmp_path, name):
    def bits(*options):
        return predict(
            telquel, model(name), GgufTrace.load(name).tokens, tmp_path, *options, prompt=PROMPT
        ).bits

    np.testing.assert_array_equal(
        bits("--threads", 2, "--batch-size", 7), bits("--threads", 1, "--batch-size", 1)
    )


def test_experts_stream_from_disk_with_the_same_bits(telquel, model, tmp_path):
    def bits(*options):
        name = "gguf-qwen3moe"
        return predict(
            telquel, model(name), GgufTrace.load(name).tokens, tmp_path, *options, prompt=PROMPT
        ).bits

    np.testing.assert_array_equal(bits("--expert-memory", 0), bits())


def test_an_fp8_input_scale_rounds_as_in_safetensors(telquel, logits_after, tmp_path):
    """A scale that is a power of two changes the rounding only where a value overflows."""
    case = replace(GGUF_CASES["gguf-llama-scaled"], types={"down_proj": "F8_E4M3"})

    def logits(scale):
        scales = {"blk.0.ffn_down.input_scale": Encoded("F32", np.array([scale], np.float32))}
        path = write_gguf(tmp_path / f"{scale}.gguf", case, tensors=scales)
        return logits_after(path, range(9), "--fp8-activations"), logits_after(path, range(9))

    (rounded, plain), (clipped, also_plain) = logits(2**-4), logits(2**-14)
    np.testing.assert_array_equal(plain, also_plain)
    assert 0 < 5 * np.abs(rounded - plain).max() < np.abs(clipped - plain).max()


@pytest.mark.parametrize("name", ["gguf-qwen35", "gguf-qwen4exp"])
def test_the_draft_head_matches_its_reference(binary, model, tmp_path, name):
    import torch

    from bench.tensors import with_defaults
    from reference.draft_head import DraftHead
    from reference.record_gguf import write_dequantised
    from telquel.reference._loading import load_transformers
    from test_qwen4_draft_head import STEPS, expected_logits

    case, ids = GGUF_CASES[name], GgufTrace.load(name).tokens[:12].tolist()
    folder = write_dequantised(case, tmp_path)
    if name == "gguf-qwen4exp":
        expected = expected_logits(folder, ids, counts_first_token=False)
    else:
        decoder = load_transformers(folder, torch.float32).requires_grad_(False)
        states = decoder.model(torch.tensor([ids]), use_cache=False).last_hidden_state[0]
        weights = {
            key[4:]: torch.tensor(w) for key, w in case.dequantised().items() if key.startswith("mtp.")
        }
        shared = decoder.model.embed_tokens.weight, decoder.lm_head.weight
        head = DraftHead(with_defaults(case.config), weights, *shared)
        expected = head.draft(torch.tensor(ids), states, STEPS).numpy()
    np.testing.assert_allclose(
        draft_logits(binary, model(name), ids, "cpu"), expected, rtol=0, atol=TOLERANCE
    )
