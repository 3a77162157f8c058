"""Tokenizers that people train for themselves, against `tokenizers` and `sentencepiece`."""

import io
import json
import pickle
import shutil

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Tokenizer, models, pre_tokenizers

import texts
from bench.vocabulary import packaged
from byte_tokenizers import KINDS, byte_tokenizer
from common import ids_of
from scripted import save_speaker

MIXED = texts.PLAIN + texts.MARKERS + "<eos><pad " + texts.random_unicode(seed=2, length=4000)
SPOKEN = "Größe: 你好 🦀 return xs"


@pytest.fixture
def tokenize(telquel):
    return lambda path, text: ids_of(telquel("tokenize", path, "--file", "-", stdin=text))


@pytest.fixture
def speak(telquel, tmp_path):
    """The text that streams from a model that says `reply` after `prompt`."""

    def run(tokenizer, size, prompt, reply):
        model = save_speaker(tmp_path / "speaker", size, len(prompt), reply)
        ids = ",".join(map(str, prompt))
        return telquel("run", model, "--tokenizer", tokenizer, "--ids", ids, "-n", len(reply)).stdout[:-1]

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_bytes_however_they_are_saved(tokenize, speak, tmp_path, kind):
    reference = byte_tokenizer(kind)
    reference.save(str(tmp_path / "tokenizer.json"))
    text = (
        MIXED.replace("<0x41>", "") if kind == "unigram-fallback" else MIXED
    )  # see docs/reference/tokenizers.md
    assert tokenize(tmp_path, text) == reference.encode(text).ids
    ids = reference.encode(SPOKEN).ids
    assert len(ids) == len(SPOKEN.encode())
    assert speak(tmp_path, 266, [1], ids) == reference.decode(ids) == SPOKEN


def test_unigram_is_only_for_single_characters(telquel, tokenize, tmp_path):
    pieces = [("a", -1.0), ("[UNK]", 0.0), ("é", -2.0)]
    (reference := Tokenizer(models.Unigram(pieces, 1))).save(str(tmp_path / "tokenizer.json"))
    assert tokenize(tmp_path, "axyéz") == reference.encode("axyéz").ids
    Tokenizer(models.Unigram([*pieces, ("aa", -1.0)], 1)).save(str(tmp_path / "tokenizer.json"))
    assert "'Unigram' is not supported" in telquel("tokenize", tmp_path, "--text", "a", check=False).stderr


def test_a_stray_vocab_json_hides_no_tokenizer(telquel, tokenize, tmp_path):
    save_speaker(tmp_path, 266, 1, [1])
    (tmp_path / "vocab.json").write_text('{"a": 0}')
    assert "merges.txt" in telquel("tokenize", tmp_path, "--text", "a", check=False).stderr
    (tmp_path / "tokenizer").mkdir()
    byte_tokenizer().save(str(tmp_path / "tokenizer/tokenizer.json"))
    assert tokenize(tmp_path, "a") == byte_tokenizer().encode("a").ids
    reference = write_pieces(tmp_path, "bpe")
    assert tokenize(tmp_path, "a") == reference.encode("a")


def test_bytes_with_no_list_of_merges(tokenize, tmp_path):
    reference = byte_tokenizer()
    expected = reference.encode(texts.PLAIN).ids
    reference.model.save(str(tmp_path))
    assert tokenize(tmp_path, texts.PLAIN) == expected
    (tmp_path / "merges.txt").write_text("")
    assert tokenize(tmp_path, texts.PLAIN) == expected
    spec = json.loads(reference.to_str())
    del spec["model"]["merges"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    assert tokenize(tmp_path, texts.PLAIN) == expected


@pytest.mark.parametrize("splitter", [pre_tokenizers.Whitespace(), pre_tokenizers.FixedLength(3)])
def test_whole_words(tokenize, speak, tmp_path, splitter):
    words = dict.fromkeys(word for word, _ in splitter.pre_tokenize_str(texts.CODE + texts.SCRIPTS[:200]))
    reference = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["[UNK]", *words])}, "[UNK]"))
    reference.pre_tokenizer = splitter
    reference.save(str(tmp_path / "tokenizer.json"))
    assert tokenize(tmp_path, texts.PLAIN) == reference.encode(texts.PLAIN).ids
    assert (
        speak(tmp_path, len(words) + 1, [1], [2, 3]) == reference.decode([1, 2, 3])[len(next(iter(words))) :]
    )


TRAINED = {
    "unigram": {"model_type": "unigram", "byte_fallback": True},
    "bpe": {"model_type": "bpe", "byte_fallback": True, "user_defined_symbols": ["<mask>", "<turn>"]},
    "no-prefix": {"model_type": "char", "add_dummy_prefix": False, "normalization_rule_name": "identity"},
}


def write_pieces(folder, kind):
    path = folder / "tokenizer.model"
    if kind == "mistral":
        shutil.copy(packaged("mistral-common", "mistral_common/data/tokenizer.model.v1"), path)
    else:
        SentencePieceTrainer.train(
            sentence_iterator=iter([*texts.PLAIN.splitlines(), SPOKEN]),
            model_writer=(written := io.BytesIO()),
            vocab_size=700,
            hard_vocab_limit=False,
            character_coverage=1.0,
            num_threads=1,
            minloglevel=2,
            **TRAINED[kind],
        )
        path.write_bytes(written.getvalue())
    return SentencePieceProcessor(str(path))


@pytest.mark.parametrize("kind", ["mistral", *TRAINED])
def test_a_lone_tokenizer_model(tokenize, speak, tmp_path, kind):
    reference = write_pieces(tmp_path, kind)
    for text in ("", "  two  spaces ", MIXED):
        assert tokenize(tmp_path, text) == reference.encode(text)
    ids = reference.encode(SPOKEN + " ☃" * (kind != "no-prefix"))
    whole = reference.decode(ids)
    assert speak(tmp_path, len(reference), [reference.bos_id()], ids) == whole
    start = reference.encode("def f")
    assert speak(tmp_path, len(reference), start, ids) == reference.decode(start + ids).removeprefix("def f")


def test_a_tokenizer_model_with_transformers_settings(tokenize, tmp_path):
    reference = write_pieces(tmp_path, "mistral")
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    hi, there = reference.encode(["hi", "there"])
    assert tokenize(tmp_path, "hi</s>there") == [1, *hi, 2, *there]
    added = {"32000": {"content": "<|end|>", "special": True}}
    settings = {"add_bos_token": False, "add_eos_token": True, "eos_token": "<|end|>", "legacy": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"added_tokens_decoder": added}))
    unprefixed = reference.piece_to_id("there")
    assert tokenize(tmp_path, "hi<|end|>there</s> hi") == [*hi, 32000, unprefixed, 2, *hi, 32000]


def test_markers_in_a_message_stay_text(telquel, tmp_path):
    reference = write_pieces(tmp_path, "bpe")
    (tmp_path / "chat_template.jinja").write_text("<s><turn>{{ messages[0].content }}")
    request = json.dumps({"messages": [{"role": "user", "content": "a<turn> b</s>"}]})
    ids = ids_of(telquel("tokenize", tmp_path, "--messages", "-", stdin=request))
    assert [ids.count(reference.piece_to_id(marker)) for marker in ("<s>", "<turn>", "</s>")] == [1, 1, 0]
    assert reference.decode(ids) == "<turn>a<turn> b</s>"


def test_damaged_normalisation_rules_are_refused(telquel, tmp_path):
    write_pieces(tmp_path, "unigram")
    model = (path := tmp_path / "tokenizer.model").read_bytes()
    rules = model.index(b"nmt_nfkc") + 16
    path.write_bytes(model[:rules] + b"\x7f" * 4096 + model[rules + 4096 :])
    result = telquel("tokenize", tmp_path, "--text", texts.SCRIPTS, check=False)
    assert (result.returncode, "is damaged" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("tokenizer.model", b"", "not a SentencePiece model"),
        ("tokenizer.model", b"IQ== 0\nIg== 1\n", "not a SentencePiece model"),
        ("tokenizer.model", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("meta.pkl", pickle.dumps({"vocab_size": 3}), "has no 'stoi'"),
        ("meta.pkl", pickle.dumps({"stoi": {"ab": 0}}), "'ab', must be one character"),
        ("meta.pkl", pickle.dumps({"stoi": {"a": 0, "b": 0}}), "'b', must be one character with an id"),
        ("meta.pkl", pickle.dumps({"stoi": {"a": 0}})[:-3], "truncated"),
    ],
)
def test_a_damaged_file_is_named(telquel, tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    result = telquel("tokenize", tmp_path, "--text", "a", check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert name in result.stderr
    assert reason in result.stderr
