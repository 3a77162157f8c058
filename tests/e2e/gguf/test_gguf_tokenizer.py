"""The tokenizer in a GGUF file, against the library of the tokenizer that it was converted from."""

import json
import re

import pytest
from gguf import TokenType
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

import tekken_files
import texts
import vocabularies
from bench.vocabulary import packaged
from common import ids_of
from gguf_vocabularies import of_bpe, of_bytes, of_pieces, write
from vocabularies import LLAMA3_WORDS, QWEN2_WORDS, added_token, byte_level, split

TEXT = texts.PLAIN + "<|start|>unmerged <think>a</think>\n<|late|>"
DIGITS = {"type": "Digits", "individual_digits": True}


def o200k_words():
    source = packaged("llama-models", "llama_models/llama4/tokenizer.py").read_text()
    return re.search(r'O200K_PATTERN = r"""(.*?)"""', source)[1]


def words(pattern):
    return [split(pattern), byte_level()]


# For each name: the steps of the original pre-tokenizer, and its other settings.
ORIGINALS = {
    "gpt-2": (lambda: [byte_level(use_regex=True)], ""),
    "olmo": (lambda: [byte_level(use_regex=True)], "nfc"),
    "smollm": (lambda: [DIGITS, byte_level(use_regex=True)], ""),
    "llama-bpe": (lambda: words(LLAMA3_WORDS), "ignore_merges bos"),
    "dbrx": (lambda: words(LLAMA3_WORDS), ""),
    "qwen2": (lambda: words(QWEN2_WORDS), "nfc"),
    "qwen35": (lambda: words(PRETOKENIZE_REGEX), "nfc"),
    "tekken": (lambda: words(tekken_files.shipped()["config"]["pattern"]), "ignore_merges bos"),
    "gpt-4o": (lambda: words(o200k_words()), "ignore_merges"),
    "joyai-llm": (lambda: vocabularies.deepseek()["pre_tokenizer"]["pretokenizers"], ""),
}


@pytest.fixture(scope="module")
def trained():
    """Its merges cross every boundary between words, so that any wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([texts.PLAIN[i : i + 3] for i in range(len(texts.PLAIN))], trainer)
    spec = json.loads(tokenizer.to_str())
    size = len(spec["model"]["vocab"])
    spec["model"]["vocab"]["unmerged"] = size  # only ignore_merges can produce it
    names = ["<|start|>", "<think>", "</think>", "<|late|>"]
    added = [added_token(name, i, special="|" in name) for i, name in enumerate(names, size + 1)]
    return spec | {"added_tokens": added}


def original(trained, pre):
    steps, settings = ORIGINALS[pre]
    start = trained["added_tokens"][0]
    return trained | {
        "normalizer": {"type": "NFC"} if "nfc" in settings else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps()},
        "model": trained["model"] | {"ignore_merges": "ignore_merges" in settings},
        "post_processor": vocabularies.starts_with("<|start|>", start["id"]) if "bos" in settings else None,
    }


def reference_ids(spec, text=TEXT):
    return Tokenizer.from_str(json.dumps(spec)).encode(text).ids


@pytest.fixture
def tokenize(telquel, tmp_path):
    def run(metadata, text=TEXT, *options):
        file = write(tmp_path / "v.gguf", metadata)
        return ids_of(telquel("tokenize", file, "--file", "-", *options, stdin=text))

    return run


def test_each_named_pre_tokenizer_gives_its_originals_ids(trained, tokenize):
    expected = {pre: reference_ids(original(trained, pre)) for pre in ORIGINALS}
    assert len(set(map(tuple, expected.values()))) == len(ORIGINALS)
    bos = {"bos_token_id": trained["added_tokens"][0]["id"]}
    assert {pre: tokenize(of_bpe(trained, pre, padding=3) | bos) for pre in ORIGINALS} == expected


def test_the_files_own_settings_take_precedence_over_the_names(trained, tokenize):
    start, *_, late = (token["id"] for token in trained["added_tokens"])
    named = {"bos_token_id": start, "eos_token_id": late}
    plain = original(trained, "gpt-2")
    steps = {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]}
    changed = plain | {"normalizer": steps, "pre_tokenizer": byte_level(True, use_regex=True)}
    settings = dict.fromkeys(("add_bos_token", "add_eos_token", "add_space_prefix"), True)
    settings |= {"tokenizer.ggml.normalizer.nfc": True, "tokenizer.ggml.normalizer.lowercase": True}
    assert tokenize(of_bpe(trained, "gpt-2") | named | settings) == [start, *reference_ids(changed), late]
    without_bos = of_bpe(trained, "llama-bpe") | named | {"add_bos_token": False}
    assert tokenize(without_bos) == reference_ids(original(trained, "llama-bpe"))[1:]


def test_padding_is_no_token_and_later_tokens_keep_their_ids(tokenize):
    metadata = of_bytes([])
    metadata["tokens"] += ["[PAD257]", "[PAD258]", "<|late|>"]
    metadata["token_type"] += [int(TokenType[kind]) for kind in ("UNUSED", "USER_DEFINED", "CONTROL")]
    assert tokenize(metadata, "[PAD258]<|late|>") == [*b"[PAD258]", 259]


def test_ollamas_padding_and_lists_of_ids(tokenize):
    metadata = of_bytes([], ["[PAD0]", "[PAD1]"]) | {"bos_token_ids": [1], "padding_token_ids": [2]}
    assert tokenize(metadata, "[PAD0][PAD1]") == [*b"[PAD0][PAD1]"]
    assert tokenize(of_bytes([], ["[PAD0]", "<real>"]), "[PAD0]") == [257]


def test_set_changes_the_tokenizers_keys(telquel, trained, tokenize, tmp_path):
    metadata = of_bpe(trained, "default") | {"novelty": 1}
    settings = ("--set", "tokenizer.ggml.pre=qwen2", "--set", "tokenizer.ggml.novelty=null")
    assert tokenize(metadata, TEXT, *settings) == reference_ids(original(trained, "qwen2"))
    file = write(tmp_path / "v.gguf", of_bytes([]))
    for key in ("tokenizer.ggml.per", "rope_theta"):
        assert key in telquel("tokenize", file, "--text", "a", "--set", f"{key}=1", check=False).stderr


def test_sentencepiece_gives_the_librarys_ids(tokenize):
    pieces = vocabularies.mistral_pieces()
    metadata = of_pieces(pieces)
    metadata["token_type"][0] = int(TokenType.CONTROL)  # as the converter writes <unk> when it is special
    text = texts.PLAIN + texts.random_unicode(0, 2000)
    a, b = pieces.encode([text, "word"])
    assert tokenize(metadata, f"{text}</s>word") == [1, *a, 2, *b]

    metadata["tokens"] += ["<x y>", "[PAD32001]", "<|late|>"]
    metadata["token_type"] += [int(TokenType[kind]) for kind in ("USER_DEFINED", "UNUSED", "CONTROL")]
    metadata["scores"] += [-1000.0] * 3
    metadata |= {"add_bos_token": False, "tokenizer.ggml.metaspace.prepend_scheme": "first"}
    assert tokenize(metadata, "word<x y><|late|>word") == [*b, 32000, 32002, pieces.piece_to_id("word")]


SMALL_PIECES = {
    "model": "llama",
    "tokens": ["<unk>", "▁", "a", "b", "▁a", "▁ab", "▁aba"],
    "scores": [0.0, -9.0, -9.0, -9.0, -1.0, -2.0, -3.0],
    "token_type": [2, 1, 1, 1, 1, 1, 1],
    "merges": None,
}


def test_the_space_before_a_text_can_be_turned_off(tokenize):
    assert tokenize(SMALL_PIECES, "ab ab") == [5, 5]
    assert tokenize(SMALL_PIECES | {"add_space_prefix": False}, "ab ab") == [2, 3, 5]


def test_gemma_4_has_bpe_over_characters_with_byte_fallback(tokenize):
    tokens = ["<bos>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "\n", "▁a", "\n\n", "▁a▁a"]
    merges = ["▁ a", "\n \n", "▁a ▁a"]
    model = {"type": "BPE", "byte_fallback": True, "merges": merges}
    model["vocab"] = {token: i for i, token in enumerate(tokens)}
    spec = {"normalizer": vocabularies.replace(" ", "▁"), "model": model}
    types = [3, *[6] * 256, *[1] * 6]
    metadata = {"model": "gemma4", "tokens": tokens, "token_type": types, "merges": merges, "bos_token_id": 0}
    assert tokenize(metadata, "a a a\n\n\né") == [0, *reference_ids(spec, "a a a\n\n\né")]


REFUSED = {
    "tokenizer.ggml.pre is 'falcon', which is not supported": {"pre": "falcon"},
    "tokenizer.ggml.pre is missing": {"pre": None},
    "tokenizer.ggml.pre is 'default'": {"pre": "default"},
    "tokenizer.ggml.model is 'bert'": {"model": "bert"},
    "tokenizer.ggml.merges is missing": {"merges": None},
    "tokenizer.ggml.novelty is not supported": {"novelty": 1},
    "strip_accents is not supported": {"tokenizer.ggml.normalizer.strip_accents": True},
    "add_space_prefix is not supported": {"pre": "qwen2", "add_space_prefix": True},
    "tokenizer.ggml.scores are all equal": SMALL_PIECES | {"scores": [-1000.0] * 7},
    "has no tokenizer": {"model": "no_vocab"},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(telquel, tmp_path, cause):
    file = write(tmp_path / "v.gguf", of_bytes([]) | REFUSED[cause])
    result = telquel("tokenize", file, "--text", "a", check=False)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr
    assert "--tokenizer" in result.stderr


def test_force_ignores_an_unknown_key_but_never_guesses_a_pre_tokenizer(telquel, tokenize, tmp_path):
    assert tokenize(of_bytes([]) | {"novelty": 1}, "abc", "--force") == [256, ord("c")]
    file = write(tmp_path / "v.gguf", of_bytes([], pre="falcon"))
    assert telquel("tokenize", file, "--text", "a", "--force", check=False).returncode == 1


def test_a_file_is_known_by_its_magic_and_ignores_its_neighbours(telquel, tmp_path):
    file = write(tmp_path / "v.gguf", of_bytes([]))
    (tmp_path / "tokenizer.json").write_text("{}")
    assert ids_of(telquel("tokenize", tmp_path, "--text", "ab")) == [256]
    blob = file.rename(tmp_path / "sha256-0123")
    assert ids_of(telquel("tokenize", "--tokenizer", blob, "--text", "ab")) == [256]


def test_a_folder_with_several_files_lists_them(telquel, tmp_path):
    for name in ("a.gguf", "b.gguf"):
        write(tmp_path / name, of_bytes([]))
    assert "'a.gguf', 'b.gguf'" in telquel("tokenize", tmp_path, "--text", "a", check=False).stderr
