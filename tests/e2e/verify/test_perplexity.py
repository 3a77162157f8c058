"""`telquel perplexity` against transformers, on the same windows."""

import json
import math
import os
import pty
import subprocess

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, processors
from transformers import AutoTokenizer

from common import HANG_SECONDS, ROOT
from reference.regenerate import TEXT
from telquel.reference._loading import load_transformers
from verifying import tokens_for

IDS = [token % 199 + 1 for token in tokens_for("qwen3-moe")]


@torch.no_grad()
def predictions(model, ids, window, stride, bos=()):
    """The log-probabilities before each token that is scored, and those tokens."""
    rows, targets, done = [], [], 0
    for begin in range(0, len(ids), stride):
        text = ids[begin : begin + window - len(bos)]
        tokens = torch.tensor([*bos, *text])
        fresh = min(begin + len(text) - done, len(tokens) - 1)
        if fresh > 0:
            rows.append(model(tokens[None]).logits[0, -fresh - 1 : -1].double().log_softmax(dim=1))
            targets.append(tokens[-fresh:])
        done = begin + len(text)
    return torch.cat(rows), torch.cat(targets)


def perplexity_of(logprobs, targets):
    return math.exp(torch.nn.functional.nll_loss(logprobs, targets))


@pytest.fixture
def files(tmp_path):
    """A text of IDS, a tokenizer that adds token 0 before it, and one that adds nothing."""
    tokenizer = Tokenizer(models.BPE({chr(token): token for token in range(211)}, []))
    tokenizer.decoder = decoders.Fuse()
    for name in ("bare", "bos"):
        (tmp_path / name).mkdir()
        tokenizer.save(str(tmp_path / name / "tokenizer.json"))
        tokenizer.post_processor = processors.TemplateProcessing(single="\0 $A", special_tokens=[("\0", 0)])
    (tmp_path / "text").write_bytes("".join(map(chr, IDS)).encode())
    return tmp_path


def score(telquel, *args, **options):
    return json.loads(telquel("perplexity", *args, "--json", **options).stdout)


@pytest.mark.parametrize(("window", "stride"), [(64, 64), (96, 48)])
def test_real_gpt2(telquel, hub_model, window, stride):
    folder = hub_model("openai-community/gpt2")
    ids = AutoTokenizer.from_pretrained(folder).encode(TEXT)
    logprobs, targets = predictions(load_transformers(folder, torch.float32), ids, window, stride)
    report = score(telquel, folder, "--file", "-", "-c", window, "--stride", stride, stdin=TEXT)
    assert report["tokens"] == len(targets)
    assert report["perplexity"] == pytest.approx(perplexity_of(logprobs, targets), rel=1e-4)


@pytest.mark.parametrize(
    ("tokenizer", "window", "stride"), [("bos", 33, 32), ("bos", 50, 7), ("bare", 139, 139), ("bare", 2, 1)]
)
@pytest.mark.parametrize("name", ["mistral-window", "lfm2"])
def test_each_window_starts_afresh(lab, files, name, tokenizer, window, stride):
    bos = [0] if tokenizer == "bos" else []
    logprobs, targets = predictions(lab.load(name), IDS, window, stride, bos)
    report = score(
        *(lab.telquel, lab.checkpoint(name), "--file", files / "text", "--tokenizer", files / tokenizer),
        *("-c", window, "--stride", stride, "-b", 20),
    )
    losses = torch.nn.functional.nll_loss(logprobs, targets, reduction="none")
    assert (
        report["tokens"]
        == len(targets)
        == {("bare", 139): 138, ("bare", 2): 139}.get((tokenizer, window), 140)
    )
    assert report["perplexity"] == pytest.approx(perplexity_of(logprobs, targets), rel=1e-5)
    assert report["standard_error"] == pytest.approx(
        report["perplexity"] * losses.std().item() / len(losses) ** 0.5, rel=1e-3
    )


def test_what_rounding_the_weights_costs(lab, files):
    (q, targets), (p, _) = (predictions(lab.load(name), IDS, 70, 70) for name in ("llama-bf16", "llama-f32"))
    kl = (p.exp() * (p - q)).sum(dim=1)
    report = score(
        *(lab.telquel, lab.checkpoint("llama-bf16"), "--baseline", lab.checkpoint("llama-f32")),
        *("--file", files / "text", "--tokenizer", files / "bare", "-c", 70, "--precision", "f32"),
    )["baseline"]
    assert report["perplexity"] == pytest.approx(perplexity_of(p, targets), rel=1e-5)
    assert report["ratio"] == pytest.approx(perplexity_of(q, targets) / perplexity_of(p, targets), abs=1e-6)
    assert (report["mean_kl"], report["worst_kl"]) == pytest.approx(
        (kl.mean().item(), kl.max().item()), rel=1e-3
    )
    assert report["top1_agreement"] == pytest.approx(
        (p.argmax(dim=1) == q.argmax(dim=1)).double().mean().item()
    )


def test_the_baseline_is_spared_what_alters_the_model(lab, files):
    model = lab.checkpoint("llama-bf16")
    text = ("--file", files / "text", "--tokenizer", files / "bos")
    command = (lab.telquel, model, "--baseline", model, *text)
    assert score(*command)["baseline"]["worst_kl"] == 0
    assert score(*command, "--set", "rope_theta=100")["baseline"]["mean_kl"] > 1e-3
    assert 0 < score(*command, "--baseline-precision", "f32")["baseline"]["mean_kl"] < 1e-2
    assert score(*command, "-c", 11, "--windows", 3)["tokens"] == 30


def test_the_baseline_keeps_its_own_architecture(telquel, tmp_path):
    (model,) = (ROOT / "examples/byte-rewriter").glob("step-*")
    wrong = tmp_path / "architecture.json"
    wrong.write_text((model / "architecture.json").read_text().replace('"relu2"', '"relu"'))
    report = score(telquel, model, "--architecture", wrong, "--baseline", model, "-f", "-", stdin=TEXT[:80])
    assert report["baseline"]["mean_kl"] > 1e-3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"a", (), "too short to score"),
        (b"ab", (), "score fewer than two"),
        (b"abc\xff", (), "is not UTF-8 text: line 1 has the byte 0xFF"),
        (b"abc", ("-c", 513), "longer than the context, 512"),
        (b"abc", ("-c", 8, "--stride", 9), "would skip text"),
        (b"abc", ("--baseline", "spoiled"), "logits that are not finite"),
        (b"abc", ("--baseline", "deepseek-saved-fused"), "must share a vocabulary"),
    ],
)
def test_refusals(lab, files, text, options, message):
    if "--baseline" in options:
        options = ("--baseline", lab.spoiled() if options[1] == "spoiled" else lab.checkpoint(options[1]))
    command = ("perplexity", lab.checkpoint("llama-f32"), "--file", "-", "--tokenizer", files / "bare")
    result = lab.telquel(*command, *options, stdin=text, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_terminal_gets_a_progress_bar(lab, binary, files):
    screen, terminal = pty.openpty()
    text = ("-f", files / "text", "--tokenizer", files / "bos")
    command = [binary, "perplexity", lab.checkpoint("llama-f32"), *text]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, check=True, timeout=HANG_SECONDS
    )
    os.close(terminal)
    shown = b""
    while b"100%" not in shown:
        shown += os.read(screen, 1 << 16)
    os.close(screen)
    assert b"[================] 100% of 140 tokens" in shown
    assert result.stdout.startswith(b"Tokens           140, in 1 window")
