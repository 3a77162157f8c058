"""Qwen3.5's draft head against a PyTorch module. A fault in it changes no reply, so only this would tell."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from bench.tensors import with_defaults
from predictions import draft_logits
from reference.cases import TOLERANCE
from reference.draft_head import DraftHead
from reference.experts import MixtureTrace
from reference.hybrids import HYBRIDS
from reference.models import for_transformers
from telquel.reference._loading import load_transformers

CASES = HYBRIDS | {"fused": replace(HYBRIDS["qwen3_5-moe"], fused=("model.", "mtp."))}
DENSE_AND_SPARSE = ["qwen3_5", "qwen3_5-moe"]
LENGTH = 70  # more than a page of the KV cache
STEPS = 2


def ids_of(name):
    return MixtureTrace.load(CASES[name].name).tokens[:LENGTH].tolist()


@pytest.fixture(scope="module")
def drafted(binary, tmp_path_factory):
    """What telquel's head predicts."""

    @functools.cache
    def logits(name, device="cpu", gpu=None):
        model = CASES[name].write(tmp_path_factory.mktemp("model"))
        return draft_logits(binary, model, ids_of(name), device, gpu)

    return logits


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Gives the head's weights, and a function from such weights to logits. The decoder is transformers'."""

    @functools.cache
    @torch.no_grad()
    def load(name):
        folder = for_transformers(replace(CASES[name], shards=1, fused=()), tmp_path_factory.mktemp("plain"))
        decoder, ids = load_transformers(folder, torch.float32), torch.tensor(ids_of(name))
        states = decoder.model(ids[None], use_cache=False).last_hidden_state[0]
        shared = decoder.model.embed_tokens.weight.detach(), decoder.lm_head.weight.detach()
        stored = load_file(folder / "model.safetensors")
        weights = {key.removeprefix("mtp."): stored[key].float() for key in stored if key.startswith("mtp.")}
        config = with_defaults(CASES[name].config)
        return weights, lambda weights: DraftHead(config, weights, *shared).draft(ids, states, STEPS).numpy()

    return load


def assert_matches(actual, weights, run):
    np.testing.assert_allclose(actual, run(weights), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("name", [*DENSE_AND_SPARSE, "fused", "qwen3-next", "qwen3_5-moe-fp8-block"])
def test_the_head_matches_pytorch(drafted, reference, name):
    assert_matches(drafted(name), *reference(name))


@pytest.mark.parametrize("name", DENSE_AND_SPARSE)
def test_the_head_matches_pytorch_on_the_reference_device(drafted, reference, name):
    assert_matches(drafted(name, "reference"), *reference(name))


def misreadings(weights):
    """Each is a name, and the weights with which a right head computes what that wrong one would."""
    for key, weight in weights.items():
        yield f"the sign of {key}", {key: -weight}
        if "norm" in key:
            yield f"no + 1 in {key}", {key: weight - 1}
            yield f"+ 1 twice in {key}", {key: weight + 1}
    fc, q = "fc.weight", "layers.0.self_attn.q_proj.weight"
    token, hidden = weights[fc].chunk(2, dim=1)
    yield "the hidden state before the token", {fc: torch.cat([hidden, token], dim=1)}
    first, second = "pre_fc_norm_embedding.weight", "pre_fc_norm_hidden.weight"
    yield "each input under the other's norm", {first: weights[second], second: weights[first]}
    head_dim = len(weights["layers.0.self_attn.q_norm.weight"])
    yield "the gate before the query", {q: weights[q].unflatten(0, (-1, 2, head_dim)).flip(1).flatten(0, 2)}


@pytest.mark.parametrize("name", DENSE_AND_SPARSE)
def test_a_misread_head_would_not_match(drafted, reference, name):
    """The looped steps are left out, because another draft token would exaggerate a difference."""
    weights, run = reference(name)
    moved = {
        mistake: np.abs(run(weights | changed) - drafted(name))[:-STEPS].max()
        for mistake, changed in misreadings(weights)
    }
    assert sum(mistake.startswith("no + 1") for mistake in moved) == 7
    assert {mistake: by for mistake, by in moved.items() if not by > 20 * TOLERANCE} == {}
