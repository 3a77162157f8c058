"""Checkpoints whose logits are chosen in advance, as config.json and model.pt."""

import json

import torch

from nanogpt import NanoGpt


def blank(vocabulary, width, context):
    """The arguments and tensors of a model in which nothing but the final norm and the head acts."""
    model = NanoGpt(vocab_size=vocabulary, n_embd=width, n_head=1, n_layer=1, block_size=context, bias=True)
    return model.arguments, {name: torch.zeros(tensor.shape) for name, tensor in model.state_dict().items()}


def save(folder, arguments, state):
    folder.mkdir(parents=True, exist_ok=True)
    config = arguments | {"model_type": "nanogpt", "architecture": "scripted"}
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(state, folder / "model.pt")
    return folder


def save_constant(folder, vocabulary, logits, rest=-50.0, context=4096):
    """Its logits are exactly `logits`, by id, at every position."""
    arguments, state = blank(vocabulary, 4, context)
    state["transformer.ln_f.bias"][0] = 1
    state["lm_head.weight"][:, 0] = torch.tensor([float(logits.get(i, rest)) for i in range(vocabulary)])
    return save(folder, arguments, state)


def save_speaker(folder, vocabulary, prompt_length, reply):
    """After a prompt of that length, it is sure of each id of `reply` in turn."""
    context = prompt_length + len(reply) + 1
    arguments, state = blank(vocabulary, context, context)
    state["transformer.wpe.weight"] = torch.eye(context)
    state["transformer.ln_f.weight"] += 1
    for position, token in enumerate(reply, prompt_length - 1):
        state["lm_head.weight"][token, position] = 100
    return save(folder, arguments, state)
