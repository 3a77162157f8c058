"""Qwen4's draft head against transformers' own module for it."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers.masking_utils import create_compression_mask
from transformers.modeling_layers import MtpLayerHC

from predictions import draft_logits
from reference.cases import TOLERANCE
from reference.edits import edit_config
from reference.experts import MixtureTrace
from reference.hybrids import HYBRIDS
from telquel.reference._loading import load_transformers

LENGTH = 70  # more than a page of the KV cache
STEPS = 2
MODULES = {
    "layers.0": "mtp_block",
    "fc_embedding": "e_proj",
    "fc_hidden": "h_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "hyper_connection_mixer": "hyper_connection_mixer",
}


def load_head(decoder, folder):
    config = copy.deepcopy(decoder.config)
    config.layer_types, config.ple_layer_ids = ["indexed_attention"], []
    layer, mixer = decoder.layers[0], decoder.hyper_connection_mixer
    head = MtpLayerHC(config, type(layer), type(mixer.hc_norm), type(mixer), 0)
    weights = {
        key.replace(f"mtp.{stored}", module): weight
        for key, weight in load_file(folder / "model.safetensors").items()
        for stored, module in MODULES.items()
        if key.startswith(f"mtp.{stored}.")
    }
    head.load_state_dict(weights)
    return head.eval()


def hide_first_row(_, __, seen):
    return seen.masked_fill((seen == 0) & (torch.arange(seen.shape[1])[:, None] > 0), -1)


@torch.no_grad()
def expected_logits(folder, ids, *, counts_first_token):
    """At every position but the first, and after STEPS greedy drafts of the head's own."""
    model = load_transformers(folder, torch.float32)
    decoder, streams = model.model, []
    head = load_head(decoder, folder)
    for layer in (decoder.layers[-1], head.mtp_block):
        layer.register_forward_hook(lambda _, __, output: streams.append(output))
    decoder(ids := torch.tensor([ids]), use_cache=False)
    previous = streams[-1][:, :-1]
    if counts_first_token:
        previous = torch.nn.functional.pad(previous, (0, 0, 1, 0))
        head.mtp_block.self_attn.indexer.register_forward_hook(hide_first_row)
    else:
        ids = ids[:, 1:]
    for _ in range(STEPS + 1):
        tokens, positions = decoder.embed_tokens(ids), torch.arange(ids.shape[1])[None]
        angles = decoder.rotary_emb(tokens, positions.expand(3, -1, -1))
        mask = create_compression_mask(
            config=head.config, inputs_embeds=tokens, attention_mask=None, cache=None
        )
        logits = model.lm_head(head(tokens, previous, angles, mask, positions, None))
        ids = torch.cat([ids, logits[:, -1:].argmax(dim=-1)], dim=1)
        previous = torch.cat([previous, streams[-1][:, -1:]], dim=1)
    return logits[0, int(counts_first_token) :].numpy()


def assert_head_matches(binary, folder, budget, device, gpu=None):
    """The head's blocks are aligned with the model's, where transformers' start one token later. That makes
    no difference while every block is picked."""
    replace(HYBRIDS["qwen4-exp"], shards=1).write(folder)
    with edit_config(folder) as config:
        config["text_config"]["indexer_budget"] = budget
    ids = MixtureTrace.load("qwen4-exp").tokens[:LENGTH].tolist()
    actual = draft_logits(binary, folder, ids, device, gpu)
    expected = expected_logits(folder, ids, counts_first_token=budget < LENGTH)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(("budget", "device"), [(2048, "cpu"), (16, "cpu"), (16, "reference")])
def test_the_head_matches_transformers(binary, tmp_path, budget, device):
    assert_head_matches(binary, tmp_path, budget, device)
