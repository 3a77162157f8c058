"""Trains a Loom on the rewrite task, on the CPU, and saves it as OUT/step-XXXXXXXX."""

import argparse
import json
import random
import shutil
import time
from dataclasses import asdict
from pathlib import Path

import torch
from loom import CONTROL_TOKENS, EOS, PAD, Loom, Settings
from task import INSTRUCTION, make_pair, prompt_for
from tokenizers import Tokenizer, decoders, models
from torch import Tensor
from torch.nn import functional

BATCH = 24
UNSCORED = -100


def make_batch(rng: random.Random) -> tuple[Tensor, Tensor]:
    """Inputs and targets, both [BATCH, positions]. Only the rewriting is scored."""
    # The instruction tells the model nothing and takes time, so most batches go without.
    instruction = INSTRUCTION if rng.random() < 0.25 else ""
    # Examples of like length waste little on padding.
    pairs = sorted((make_pair(rng) for _ in range(3 * BATCH)), key=lambda pair: len(pair[0]))
    first = rng.randrange(3) * BATCH
    inputs, targets = [], []
    for hasty, clear in pairs[first : first + BATCH]:
        prompt, reply = list(prompt_for(hasty, instruction).encode()), [*f'{clear}"'.encode(), EOS]
        inputs.append(torch.tensor(prompt + reply[:-1]))
        targets.append(torch.tensor([UNSCORED] * (len(prompt) - 1) + reply))
    pad = torch.nn.utils.rnn.pad_sequence
    return pad(inputs, True, PAD), pad(targets, True, UNSCORED)


def train(model: Loom, steps: int, rng: random.Random) -> None:
    matrices = [p for p in model.tiers.parameters() if p.ndim == 2]
    others = [p for p in model.parameters() if all(p is not matrix for matrix in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, lr=0.01, weight_decay=0.02),
        torch.optim.AdamW(others, lr=0.005, weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / 50, 1, 2 * (1 - step / steps)))
        for each in optimisers
    ]
    started, right = time.monotonic(), []
    for step in range(1, steps + 1):
        inputs, targets = make_batch(rng)
        logits = model(inputs).logits
        loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=UNSCORED)
        model.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        right += ((logits.argmax(-1) == targets) | (targets == UNSCORED)).all(1).tolist()
        if step % 200 == 0:
            print(
                f"step {step}: {sum(right) / len(right):.1%} wholly right, {time.monotonic() - started:.0f} s"
            )
            right = []


def make_tokenizer() -> Tokenizer:
    """Each byte is a token, with its own value as its id."""
    tokenizer = Tokenizer(
        models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True)
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(list(CONTROL_TOKENS))
    return tokenizer


def save(model: Loom, folder: Path) -> None:
    folder.mkdir(parents=True)
    torch.save(model.state_dict(), folder / "model.pt")
    config = {"model_type": "loom", "architecture": "loom", "eos_token_id": EOS} | asdict(model.settings)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    make_tokenizer().save(str(folder / "tokenizer.json"), pretty=False)
    shutil.copy(Path(__file__).with_name("architecture.json"), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/loom"))
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = arguments.out / f"step-{arguments.steps:08d}"
    if arguments.steps < 1 or folder.exists():
        parser.error(f"{folder} exists" if folder.exists() else "--steps must be 1 or more")

    torch.manual_seed(arguments.seed)
    model = Loom(Settings())
    train(model, arguments.steps, random.Random(arguments.seed))
    save(model, folder)
    print(f"saved {folder}")


if __name__ == "__main__":
    main()
