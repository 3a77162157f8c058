"""Traces and oracle files, good and bad, through `run --taps`, `verify` and `diff`; and the reports."""

import json
import math
import shutil
from html.parser import HTMLParser

import pytest
import torch
from tokenizers import Tokenizer, decoders, models

from verifying import assert_matches, keep_only, place_of, read_trace, tokens_for

LLAMA, DEEPSEEK = "llama-f32", "deepseek-odd"
NORM = "model.layers.1.input_layernorm"
ROUTES, KEYS = "model.layers.1.mlp.routes", "model.layers.0.self_attn.compressor.indexer.picks"


@pytest.fixture(scope="module")
def oracle(lab):
    path = lab.scratch() / "run.jsonl"
    lab.telquel("run", lab.checkpoint(LLAMA), "--ids", "5,6,7", "-n", 12, "--ignore-eos", "--oracle", path)
    return path


def test_a_run_records_what_it_generated(lab, tmp_path):
    trace, oracle = tmp_path / "t.safetensors", tmp_path / "o.jsonl"
    reply = lab.telquel(
        *("run", lab.checkpoint(LLAMA), "--ids", "5,6,7", "-n", 9, "--ignore-eos", "--oracle", oracle),
        *("--taps", trace, "--tap", "*.layers.#", "--tap", "model.norm"),
    ).stdout
    tensors, metadata = read_trace(trace)
    assert tensors["ids"].tolist() == [5, 6, 7, *map(int, reply.split())]
    assert json.loads(metadata["taps"]) == [*(f"model.layers.{i}" for i in range(3)), "model.norm"]
    assert (metadata["version"], metadata["prompt_tokens"], metadata["precision"]) == ("1", "3", "f32")
    with torch.no_grad():
        expected = lab.load(LLAMA)(tensors["ids"].long()[None]).logits[0]
    torch.testing.assert_close(tensors["logits"], expected, atol=1e-4, rtol=0)
    same_bits = lab.report("diff", trace, oracle, "--tolerance", 0)
    assert (same_bits["match"], same_bits["predictions"]["positions"]) == (True, 9)


def test_picks_and_margins_are_those_of_transformers(lab):
    ours, theirs = (
        read_trace(lab.own_trace(DEEPSEEK, "--tap", "model.norm"))[0],
        read_trace(lab.trace(DEEPSEEK))[0],
    )
    for tap in (ROUTES, KEYS, "model.layers.0.mlp.routes"):
        assert torch.equal(ours[f"{tap}:picks"].sort().values, theirs[f"{tap}:picks"].sort().values)
        torch.testing.assert_close(ours[f"{tap}:margins"], theirs[f"{tap}:margins"], atol=1e-5, rtol=0)
    scores = torch.nn.functional.softplus(theirs["model.layers.1.mlp.gate"]).sqrt()
    scores += lab.load(DEEPSEEK).model.layers[1].mlp.gate.e_score_correction_bias
    best = scores.topk(3).values
    torch.testing.assert_close(
        theirs[f"{ROUTES}:margins"], (best[:, 1] - best[:, 2]) / scores.abs().amax(dim=1)
    )


def test_the_batch_changes_neither_a_trace_nor_a_report(lab):
    assert lab.own_trace(DEEPSEEK).read_bytes() == lab.own_trace(DEEPSEEK, "-b", 7).read_bytes()
    for mode in ((), ("--isolate",)):
        whole = lab.verify(DEEPSEEK, lab.trace(DEEPSEEK), *mode)
        assert whole == lab.verify(DEEPSEEK, lab.trace(DEEPSEEK), "-b", 7, *mode)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--taps", "t.safetensors", "--tap", "nothing"), "no activation is named 'nothing'"),
        (("--taps", "missing/t.safetensors"), "cannot write missing/t.safetensors"),
        (("--tap", "*"), "--tap needs --taps"),
        (("--taps", "t.safetensors", "--ids", "999"), "999"),
    ],
)
def test_a_failed_run_leaves_an_old_trace_alone(lab, tmp_path, options, message):
    (tmp_path / "t.safetensors").write_text("old")
    result = lab.telquel("run", lab.checkpoint(LLAMA), "--ids", "1", *options, cwd=tmp_path, check=False)
    assert (result.returncode > 0, result.stdout) == (True, "")
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_statistics_are_those_of_torch(lab):
    theirs = lab.trace(LLAMA, torch.bfloat16)
    a, b = (read_trace(path)[0] for path in (lab.trace(LLAMA), theirs))
    q, p = (tensors["logits"].double().log_softmax(dim=1) for tensors in (a, b))
    error = (a[NORM] - b[NORM]).norm(dim=1) / torch.maximum(a[NORM].norm(dim=1), b[NORM].float().norm(dim=1))
    agreement = (p.gather(1, q.argmax(dim=1, keepdim=True))[:, 0] == p.amax(dim=1)).double().mean()
    for report in (lab.verify(LLAMA, theirs), lab.report("diff", lab.trace(LLAMA), theirs)):
        assert report["predictions"]["mean_kl"] == pytest.approx(
            (p.exp() * (p - q)).sum(dim=1).mean().item(), rel=1e-3
        )
        assert report["predictions"]["top1_agreement"] == pytest.approx(agreement.item())
        (tap,) = (tap for tap in report["taps"] if tap["tap"] == NORM)
        assert (tap["worst_error"], tap["mean_error"]) == pytest.approx(
            (error.max().item(), error.mean().item()), rel=1e-3
        )


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("tap", [NORM, "logits", ROUTES])
def test_what_is_not_finite_never_matches(lab, tap, number):
    def spoil(tensors, _):
        tensors[tap][9, 1] = number

    bad = lab.edited(lab.trace(DEEPSEEK), spoil)
    reports = [
        lab.verify(DEEPSEEK, bad),
        lab.verify(DEEPSEEK, bad, "--isolate"),
        lab.report("diff", bad, bad),
    ]
    for report in reports:
        first = report["first_divergence"]
        assert (first["tap"].replace("lm_head", "logits"), first["position"], first["worst_error"]) == (
            tap,
            9,
            None,
        )
        assert "NaN or infinity" in first["detail"]


def test_a_model_that_makes_nan_is_located_even_against_itself(lab):
    report = lab.report("verify", lab.spoiled())
    assert place_of(report) == (1, "model.layers.1.mlp.up_proj", "Linear", 0)
    assert report["first_divergence"]["detail"] == "both sides hold NaN or infinity"


@pytest.mark.parametrize(
    ("tap", "pick"), [(ROUTES, 5), (ROUTES, -7), (ROUTES, -1), (KEYS, 1 << 30), (KEYS, 30)]
)
def test_impossible_picks_are_a_mismatch(lab, tap, pick):
    def spoil(tensors, _):
        tensors[f"{tap}:picks"][50, 0] = pick

    first = lab.verify(DEEPSEEK, lab.edited(lab.trace(DEEPSEEK), spoil), "--isolate")["first_divergence"]
    assert (first["tap"], first["measure"], first["position"]) == (tap, "picks", 50)


def test_another_engine_may_write_little(lab):
    def thin_out(tensors, metadata):
        keep_only(tensors, lambda name: name in (NORM, "logits"))
        tensors["ids"] = tensors["ids"].long()
        tensors[NORM] = tensors[NORM][10:13].unflatten(1, (6, 10)).half()
        tensors[f"{NORM}:positions"] = torch.tensor([10, 11, 12])
        tensors["logits"] = tensors["logits"][-1:].log_softmax(dim=1)
        tensors["logits:positions"] = torch.tensor([59])
        metadata["precision"] = "f16"

    report = lab.verify(LLAMA, lab.edited(lab.trace(LLAMA), thin_out), "--isolate")
    assert_matches(report)
    assert [(tap["tap"], tap["positions"]) for tap in report["taps"]] == [(NORM, 3), ("lm_head", 1)]


def rename_all(tensors, metadata):
    keep_only(tensors, lambda name: name == NORM)
    tensors["blk.1.attn_norm"] = tensors.pop(NORM)
    metadata["taps"] = '["blk.1.attn_norm"]'


BAD_TRACES = {
    "nothing shared": (rename_all, "has no logits, and none of this model's taps"),
    "only ids": (lambda t, m: keep_only(t, lambda _: False), "has no logits, and none of this model's taps"),
    "no ids": (lambda t, m: t.pop("ids"), "'ids' is missing"),
    "real ids": (lambda t, m: t.update(ids=t["ids"].float()), "'ids' is F32, but must be I32 or I64"),
    "negative id": (lambda t, m: t["ids"].fill_(-1), "holds -1, which is out of range"),
    "large id": (lambda t, m: t["ids"].fill_(211), "has token id 211, but this model has only 211 tokens"),
    "batch axis": (lambda t, m: t.update(logits=t["logits"][None]), "a row for each of its 60 positions"),
    "positions": (lambda t, m: t.update({"logits:positions": torch.arange(1, 61)}), "stay below 60"),
    "unlisted": (lambda t, m: t.update(extra=torch.ones(60)), "'extra' belongs to none of the taps"),
    "missing": (lambda t, m: m.update(taps='["absent"]'), "'absent' is listed among the taps"),
    "version": (
        lambda t, m: m.update(version="2"),
        "a trace of version '2', and this telquel reads version 1",
    ),
    "precision": (lambda t, m: m.update(precision="half"), "must be one of f32|f16|bf16"),
    "prompt": (lambda t, m: m.update(prompt_tokens="61"), "at most 60"),
    "vocabulary": (
        lambda t, m: t.update(logits=t["logits"][:, :200]),
        "is from another model: it has 200 logits",
    ),
}


@pytest.mark.parametrize("fault", BAD_TRACES)
def test_a_bad_trace_is_trouble(lab, fault):
    edit, message = BAD_TRACES[fault]
    assert message in lab.trouble(
        "verify", lab.checkpoint(LLAMA), "--against", lab.edited(lab.trace(LLAMA), edit)
    )


def test_a_trace_from_another_model_is_named(lab):
    narrow = lab.record("mistral-defaults", lab.load("mistral-defaults"), name="some/mistral")
    message = lab.trouble("verify", lab.checkpoint(LLAMA), "--against", narrow)
    assert "is from another model ('some/mistral'): its model.embed_tokens is 96 wide" in message
    assert "are from different models" in lab.trouble("diff", lab.trace(LLAMA), narrow)
    assert not lab.verify("gpt2-defaults", lab.trace(LLAMA))["match"]
    assert not lab.report("diff", lab.trace("gpt2-defaults"), lab.trace(LLAMA))["match"]
    deeper = lab.verify(LLAMA, lab.trace(LLAMA), "--set", "num_hidden_layers=2", "--isolate")
    assert place_of(deeper)[1] == "model.norm"
    assert "model.layers.2." in deeper["notes"][0]


def test_the_first_layers_may_be_checked_against_a_whole_trace(lab):
    report = lab.verify(LLAMA, lab.trace(LLAMA), "--layers", 2)
    assert (report["match"], report["taps"][-1]["tap"], report["predictions"]) == (
        True,
        "model.layers.1",
        None,
    )
    assert "more layers than were run" in report["notes"][0]


def test_an_embedding_alone_proves_nothing(lab):
    trace = lab.edited(lab.trace(LLAMA), lambda t, _: keep_only(t, lambda name: name == "model.embed_tokens"))
    assert "would prove nothing" in lab.trouble("verify", lab.checkpoint(LLAMA), "--against", trace)
    assert "would prove nothing" in lab.trouble("diff", trace, lab.trace(LLAMA))


def test_a_piped_trace_is_named(lab):
    result = lab.telquel(
        "diff", "/dev/stdin", lab.trace(LLAMA), stdin=lab.trace(LLAMA).read_bytes(), check=False
    )
    assert (result.returncode, "not from a pipe" in result.stderr) == (2, True)


def test_a_large_vocabulary_does_not_hide_a_wrong_best_token(lab):
    def with_best(token):
        def edit(tensors, metadata):
            keep_only(tensors, lambda _: False)
            tensors["logits"] = torch.zeros(60, 50_000)
            tensors["logits"][:, token] = 10
            metadata["precision"] = "bf16"

        return lab.edited(lab.trace(LLAMA), edit)

    assert place_of(lab.report("diff", with_best(1), with_best(2))) == (None, "logits", None, 0)


def test_tokens_that_one_oracle_file_alone_lists_count(lab, tmp_path):
    for name, ids in (("a", (5, 6, 7)), ("b", (50, 60, 7))):
        best = [{"id": id_, "logit": p, "logprob": p} for id_, p in zip(ids, (-0.3, -2.1, -6.1), strict=True)]
        (tmp_path / name).write_text('{"prompt_ids": [1]}\n' + json.dumps({"phase": "prefill", "topk": best}))
    assert not lab.report("diff", tmp_path / "a", tmp_path / "b")["match"]


@pytest.mark.parametrize("size", [0, 5, 100, -1])
def test_a_cut_off_trace_is_trouble(lab, tmp_path, size):
    cut = tmp_path / "cut.safetensors"
    cut.write_bytes(lab.trace(LLAMA).read_bytes()[:size])
    assert "cut.safetensors is truncated" in lab.trouble("verify", lab.checkpoint(LLAMA), "--against", cut)
    assert "record or copy it again" in lab.trouble("diff", cut, lab.trace(LLAMA))


def test_other_files_are_trouble(lab, tmp_path):
    model, trace = lab.checkpoint(LLAMA), shutil.copy(lab.trace(LLAMA), tmp_path)
    assert "is not a trace" in lab.trouble("diff", model / "model.safetensors", trace)
    assert "is a folder" in lab.trouble("diff", model, trace)
    assert "No such file" in lab.trouble("diff", tmp_path / "absent", trace)
    assert "absent" in lab.trouble("verify", tmp_path / "absent", "--against", trace)
    assert "would replace" in lab.trouble("verify", model, "--against", trace, "--html", trace)
    assert "against itself" in lab.trouble("verify", model, "--devices", "reference")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
        lambda text: text.rstrip().encode(),
    ],
    ids=["CRLF", "byte-order mark", "blank lines", "no last newline"],
)
def test_an_oracle_file_may_be_saved_in_any_way(lab, oracle, tmp_path, save):
    (tmp_path / "saved.jsonl").write_bytes(save(oracle.read_text()))
    report = lab.verify(LLAMA, tmp_path / "saved.jsonl")
    assert (report["match"], report["tokens"], report["predictions"]["positions"]) == (True, 14, 12)
    assert_matches(lab.report("diff", tmp_path / "saved.jsonl", oracle, "--tolerance", 0))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [*lines[:3], lines[3][:100]], "line 4 is not valid JSON"),
        (lambda lines: lines[:1], "holds no topk tokens to compare"),
        (lambda lines: [], "holds no prompt_ids"),
        (lambda lines: lines[:3] + lines[4:], "lacks decode step 1"),
        (lambda lines: lines + lines, "line 14: prompt_ids begins a second run"),
        (lambda lines: [line.replace('"pos":2', '"pos":3') for line in lines], "line 2: pos"),
        (
            lambda lines: [line.replace("logprob", "p") for line in lines],
            "each with an id, a logit and a logprob",
        ),
        (lambda lines: [line.replace('"id":', '"id":9000') for line in lines], "is from another model"),
    ],
)
def test_a_bad_oracle_file_is_trouble(lab, oracle, tmp_path, edit, message):
    (tmp_path / "bad.jsonl").write_text("\n".join(edit(oracle.read_text().splitlines())))
    assert message in lab.trouble("verify", lab.checkpoint(LLAMA), "--against", tmp_path / "bad.jsonl")


def test_an_oracle_file_shows_a_fault_and_its_own_precision(lab, oracle, tmp_path):
    assert place_of(lab.verify(LLAMA, oracle, "--set", "rope_theta=9000")) == (None, "lm_head", "Linear", 2)

    def changed(change):
        records = [json.loads(line) for line in oracle.read_text().splitlines()]
        for entry in (entry for record in records[1:] for entry in record["topk"]):
            entry |= change(entry)
        (tmp_path / "changed.jsonl").write_text("\n".join(map(json.dumps, records)))
        return lab.verify(LLAMA, tmp_path / "changed.jsonl")

    for dtype, name in ((torch.bfloat16, "bf16"), (torch.float16, "f16")):
        report = changed(lambda entry, dtype=dtype: {"logit": torch.tensor(entry["logit"]).to(dtype).item()})
        assert report["reference"]["precision"] == name
    assert not changed(lambda _: {"logprob": math.nan})["match"]


def test_diff_locates_a_fault_and_refuses_other_prompts(lab):
    wrong = lab.own_trace(LLAMA, "--set", "rope_interleaved=true")
    assert place_of(lab.report("diff", wrong, lab.trace(LLAMA))) == (
        0,
        "model.layers.0.self_attn.q_rotated",
        None,
        1,
    )
    other = lab.edited(wrong, lambda tensors, _: tensors["ids"][3:].fill_(0))
    assert "are of different prompts: token 3" in lab.trouble("diff", other, wrong)
    assert "no taps or logits at the same positions" in lab.trouble(
        "diff", lab.edited(wrong, rename_all), wrong
    )


@pytest.mark.parametrize(("margin", "position", "status"), [(1e-7, 20, 0), (0.1, 20, 1), (1e-7, 0, 2)])
def test_diff_stops_at_a_near_tie(lab, margin, position, status):
    def tie(tensors, _):
        tensors[f"{ROUTES}:margins"][position] = margin

    def flip(tensors, _):
        picks = tensors[f"{ROUTES}:picks"][position]
        picks[0] = min(set(range(5)) - set(picks.tolist()))
        tensors["logits"][position:] *= 2

    tied = lab.edited(lab.trace(DEEPSEEK), tie)
    result = lab.telquel("diff", lab.edited(tied, flip), tied, check=False)
    assert result.returncode == status
    assert ("near tie went two ways" in result.stdout + result.stderr) == (status != 1)


HOSTILE = [
    "<script>alert(1)</script>",
    '"><img/src=x/onerror=alert(1)>',
    "</title></svg>&amp;'{0}",
    "\x1b[2J",
]


@pytest.fixture(scope="module")
def worded(lab):
    """The tiny Llama with a tokenizer in which every token is markup or an escape, and its trace's text."""
    folder = shutil.copytree(lab.checkpoint(LLAMA), lab.scratch() / "<b>model")
    words = [f"{HOSTILE[token % len(HOSTILE)]}{token};" for token in range(211)]
    tokenizer = Tokenizer(models.BPE({word: token for token, word in enumerate(words)}, []))
    tokenizer.add_tokens(words)
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, [words[token] for token in tokens_for(LLAMA)]


def test_tokenization_is_checked(lab, worded):
    folder, words = worded

    def with_text(words):
        trace = lab.edited(lab.trace(LLAMA), lambda _, metadata: metadata.update(text="".join(words)))
        return lab.report("verify", folder, "--against", trace)

    assert with_text(words)["tokenization"]["match"]
    report, ids = with_text([*words[:4], *words[5:]]), tokens_for(LLAMA)
    assert report["tokenization"] == {"match": False, "position": 4, "checked": ids[5], "reference": ids[4]}
    assert (report["match"], report["first_divergence"]) == (False, None)
    assert with_text(words[:-1])["tokenization"]["position"] == 59


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_token_text_stays_text(lab, worded, tmp_path):
    folder, words = worded

    def spoil(tensors, metadata):
        tensors[NORM][7:] *= 2
        tensors["<i>tap"] = tensors[NORM].clone()
        metadata.update(producer=HOSTILE[0], taps=json.dumps([*json.loads(metadata["taps"]), "<i>tap"]))

    trace, path = lab.edited(lab.trace(LLAMA), spoil), tmp_path / "report.html"
    for command in (
        ("diff", trace, lab.trace(LLAMA), "--tokenizer", folder),
        ("verify", folder, "--against", trace),
    ):
        result = lab.telquel(*command, "--html", path, check=False)
        assert result.returncode == 1
        assert f"First divergence: layer 1, {NORM}" in result.stdout
        html = path.read_text()
        assert "\x1b" not in result.stdout + html

        page = Page(html)
        assert not {tag for tag, _ in page.tags} & {"script", "img", "b", "link", "a"}
        assert not {name for _, attributes in page.tags for name in attributes} & {"src", "href", "onerror"}
        assert all(word.replace("\x1b", "\\x1b") in page.text for word in words)
        assert {attributes.get("id") for _, attributes in page.tags} >= {"heat", "depth", "tokens", "taps"}
        shades = [attributes["class"] for tag, attributes in page.tags if tag == "rect"][: 5 * 60]
        assert [cell for cell, shade in enumerate(shades) if shade > "s3"] == list(range(2 * 60 + 7, 3 * 60))
