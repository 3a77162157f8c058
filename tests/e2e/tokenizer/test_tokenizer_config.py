"""Each key of tokenizer_config.json is honoured, harmless or refused, against AutoTokenizer."""

import inspect
import json
import re
import textwrap

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import (
    AutoTokenizer,
    GPT2Tokenizer,
    LlamaTokenizer,
    PreTrainedTokenizerBase,
    Qwen2Tokenizer,
    TokenizersBackend,
)

import qwen_files
import texts
from byte_tokenizers import byte_tokenizer
from common import ids_of
from scripted import save_speaker
from vocabularies import QWEN2_WORDS

TEXT = "a b<eos>a <img> <extra>b</s>a <|endoftext|><think>"
CLEAN_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
USUAL_NAMES = PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES
GPT2, QWEN2, LLAMA = ({"tokenizer_class": f"{name}Tokenizer"} for name in ("GPT2", "Qwen2", "Llama"))

# The vocabulary, the settings that are there either way, and those that must change the ids.
ENCODINGS = {
    **{name: ("bytes", {}, {name: "<img>"}) for name in USUAL_NAMES},
    "a model's own name": ("bytes", {}, {"image_token": "<img>", "uses_image_token": True}),
    "model_specific_special_tokens": ("bytes", {}, {"model_specific_special_tokens": {"i_token": "<img>"}}),
    "additional_special_tokens": ("bytes", {}, {"additional_special_tokens": ["<img>", "<extra>"]}),
    "extra_special_tokens": (
        "bytes",
        {"additional_special_tokens": ["<img>"]},
        {"extra_special_tokens": ["<extra>"]},
    ),
    "extra tokens by name": ("bytes", {}, {"extra_special_tokens": {"image_token": "<img>"}}),
    "added_tokens_decoder": (
        "bytes",
        {},
        {"added_tokens_decoder": {"259": {"content": "<img>", "lstrip": True, "special": False}}},
    ),
    "split_special_tokens": ("bytes", {}, {"split_special_tokens": True}),
    "tokenizer_class": ("pieces", {}, LLAMA),
    "Code Llama's class": ("pieces", {}, {"tokenizer_class": "CodeLlamaTokenizer"}),
    "the tokens of a class": ("bytes", {"eos_token": "<eos>"}, GPT2),
    "add_prefix_space": ("bytes", GPT2, {"add_prefix_space": True}),
    "a space for Qwen": ("vocab.json", QWEN2, {"add_prefix_space": True}),
    "no space for Llama": ("pieces", LLAMA, {"add_prefix_space": False}),
    "legacy": ("pieces", LLAMA, {"legacy": True}),
    "add_bos_token": ("vocab.json", GPT2, {"add_bos_token": True}),
    "add_eos_token": ("vocab.json", GPT2, {"add_eos_token": True}),
}
# These have tests of their own, here or in test_templates.py and test_tekken.py.
OTHERS = {
    "clean_up_tokenization_spaces",
    CLEAN_BPE,
    "chat_control_tokens",
    "sanitize_control_tokens",
    "chat_template",
    "fix_mistral_regex",
}
REFUSED = {
    "auto_map": {"AutoTokenizer": ["tokenization_own.OwnTokenizer", None]},
    "fast_tokenizer_files": ["tokenizer.4.0.json"],
    "init_inputs": ["other.json"],
    "vocab": {"a": 0},
    "merges": ["a b"],
}
# With these values AutoTokenizer must give its plain ids, which holds this list to the truth.
HARMLESS = {
    # For batches, and for calls that ask to cut or pad.
    "model_max_length": 4,
    "max_len": 4,
    "max_length": 4,
    "stride": 1,
    "truncation_strategy": "only_first",
    "truncation_side": "left",
    "padding_side": "left",
    "pad_to_multiple_of": 64,
    "pad_token_type_id": 1,
    "model_input_names": ["input_ids"],
    # Stored, and never used in encoding or decoding.
    "errors": "strict",
    "use_default_system_prompt": True,
    "verbose": True,
    "backend": "tokenizers",
    "files_loaded": ["other.json"],
    "processor_class": "OwnProcessor",
    # For transformers' own parser of replies.
    "response_template": {"fields": {}},
    "response_schema": {"type": "object"},
    # Replaced by what is found in the folder.
    "name_or_path": "other",
    "tokenizer_file": "other.json",
    "vocab_file": "other.json",
    "merges_file": "other.txt",
}
# What one of transformers' functions hands to the next: Python objects, and the options of a call.
NOT_FROM_FILES = {
    "tokenizer_object",
    "tokenizer",
    "post_processor",
    "tokenizer_padding",
    "tokenizer_truncation",
    "gguf_file",
    "is_local",
    "local_files_only",
    "unk_id",
}


def keys_of_transformers():
    """The named arguments of the classes, and what their loading code looks up by name."""
    classes = (GPT2Tokenizer, Qwen2Tokenizer, LlamaTokenizer)
    keys = {name for cls in classes for name in inspect.signature(cls).parameters} - {"kwargs"}
    functions = (
        PreTrainedTokenizerBase.__init__,
        PreTrainedTokenizerBase._from_pretrained,
        TokenizersBackend.__init__,
        TokenizersBackend.convert_to_native_format,
    )
    sources = [(r"kwargs", inspect.getsource(function)) for function in functions]
    for loader in (PreTrainedTokenizerBase, AutoTokenizer):
        sources.append((r"tokenizer_config", inspect.getsource(loader.from_pretrained)))
    for table, source in sources:
        keys.update(re.findall(rf'{table}(?:\.pop\(|\.get\(|\.setdefault\(|\[)\s*"(\w+)"', source))
        keys.update(re.findall(rf'"(\w+)" (?:not )?in \w*{table}\b', textwrap.dedent(source)))
    return {key for key in keys if not key.startswith("_")} | set(USUAL_NAMES)


def save_bytes(folder, as_vocab_json=False):
    """<|endoftext|> is in the vocabulary, but only a class makes it a token of its own."""
    vocabulary = byte_tokenizer(controls=["<eos>", "<|endoftext|>", "<think>"]).get_vocab()
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.add_tokens(["<think>"])
    if as_vocab_json:
        tokenizer.model.save(str(folder))
    else:
        tokenizer.save(str(folder / "tokenizer.json"))


def save_pieces(folder):
    """Llama 2's layout."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b"]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.save(str(folder / "tokenizer.json"))


SAVERS = {"bytes": save_bytes, "pieces": save_pieces, "vocab.json": lambda folder: save_bytes(folder, True)}


def configure(folder, settings, model_type="llama"):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "TokenizersBackend"} | settings)
    )
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


@pytest.fixture
def tokenize(telquel, tmp_path):
    return lambda *options: ids_of(telquel("tokenize", tmp_path, "--text", TEXT, *options))


def test_every_key_of_transformers_is_accounted_for():
    keys = keys_of_transformers()
    honoured = {*ENCODINGS, *OTHERS} & keys
    assert sorted([*honoured, *REFUSED, *HARMLESS, *NOT_FROM_FILES]) == sorted(keys)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_setting_gives_the_ids_of_transformers(tokenize, tmp_path, name):
    kind, base, settings = ENCODINGS[name]
    SAVERS[kind](tmp_path)
    without = configure(tmp_path, base).encode(TEXT)
    assert tokenize() == without
    expected = configure(tmp_path, base | settings).encode(TEXT)
    assert tokenize() == expected != without


@pytest.mark.parametrize(
    ("kind", "model_type", "settings"),
    [
        ("bytes", "llama", GPT2 | HARMLESS),
        ("bytes", "llama", {"add_prefix_space": True, "add_bos_token": True, "bos_token": "<eos>"}),
        ("bytes", "llama", LLAMA | {"legacy": True, "add_prefix_space": True}),
        ("bytes", "gpt2", GPT2 | {"auto_map": REFUSED["auto_map"]}),
        ("pieces", "mistral", LLAMA | {"add_prefix_space": False}),
    ],
    ids=["harmless", "no class", "the wrong class", "a known class", "a type without a class"],
)
def test_settings_without_effect(tokenize, tmp_path, kind, model_type, settings):
    SAVERS[kind](tmp_path)
    plain = configure(tmp_path, {k: v for k, v in settings.items() if k == "tokenizer_class"}, model_type)
    expected = configure(tmp_path, settings, model_type).encode(TEXT)
    assert tokenize() == expected == plain.encode(TEXT)


@pytest.mark.parametrize("superseded", [False, True])
def test_the_two_older_files(tokenize, tmp_path, superseded):
    save_bytes(tmp_path)
    older = {"pad_token": {"content": "<extra>", "lstrip": True}, "image_token": "<img>"}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(older))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<eos>": 0, "</s>": 259}))
    settings = {"split_special_tokens": False} | ({"added_tokens_decoder": {}} if superseded else {})
    assert configure(tmp_path, settings).encode(TEXT) == tokenize()
    # tokenizer.json says that <eos> is a control token, which added_tokens.json does not undo.
    assert configure(tmp_path, settings | {"split_special_tokens": True}).encode(TEXT) == tokenize()


@pytest.mark.parametrize("key", REFUSED)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(telquel, tokenize, tmp_path, key):
    save_bytes(tmp_path, as_vocab_json=key in ("vocab", "merges"))
    settings = {"tokenizer_class": "OwnTokenizer"} if key == "auto_map" else GPT2
    plain = configure(tmp_path, settings).encode(TEXT)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {key: REFUSED[key]}))
    result = telquel("tokenize", tmp_path, "--text", TEXT, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"tokenizer_config.json: {key} " in result.stderr
    assert tokenize("--force") == plain


@pytest.mark.parametrize(
    ("kind", "settings", "cleans"),
    [
        ("word-level-fixed", {}, False),
        ("word-level-fixed", {"clean_up_tokenization_spaces": True}, True),
        ("bpe", {"clean_up_tokenization_spaces": True}, False),
        ("bpe", {"clean_up_tokenization_spaces": True, CLEAN_BPE: True}, True),
    ],
)
def test_spaces_are_cleaned_up_as_the_text_streams(telquel, tmp_path, kind, settings, cleans):
    text = "I 'm sure , it is n't ' . ' s 's  ! We 're , they 've ' x ? n' "
    byte_tokenizer(kind).save(str(tmp_path / "tokenizer.json"))
    reference = configure(tmp_path, settings)
    ids = reference.encode(text)
    assert (reference.decode(ids) != text) == cleans
    model = save_speaker(tmp_path / "speaker", 266, 1, ids)
    result = telquel("run", model, "--tokenizer", tmp_path, "--ids", 1, "-n", len(ids))
    assert result.stdout == reference.decode(ids) + "\n"


def test_a_declared_control_token_in_a_message_stays_text(telquel, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["USER:"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = {"chat_control_tokens": ["USER:"], "sanitize_control_tokens": True}
    reference = configure(tmp_path, settings | {"chat_template": "USER:{{ messages[0].content }}"})
    messages = [{"role": "user", "content": "a USER: b<eos>"}]
    ids = ids_of(telquel("tokenize", tmp_path, "--messages", "-", stdin=json.dumps({"messages": messages})))
    assert ids == reference.apply_chat_template(messages, return_dict=False)
    assert ids.count(tokenizer.token_to_id("USER:")) == 1


def test_a_vocab_json_of_another_pattern_needs_its_class(telquel, tokenize, tmp_path):
    vocabulary = byte_tokenizer().get_vocab() | {".Ċ": 266, "<|endoftext|>": 267}
    models.BPE(vocabulary, [(".", "Ċ")]).save(str(tmp_path))
    result = telquel("tokenize", tmp_path, "--text", TEXT, check=False)
    assert (result.returncode, "tokenizer_class" in result.stderr) == (1, True)
    assert configure(tmp_path, QWEN2).encode(TEXT) == tokenize()


@pytest.mark.parametrize(
    ("files", "model_type", "name", "keeps_marks"),
    [
        ("as published", "qwen3_5", "Qwen2Tokenizer", True),
        ("saved again", "qwen3_5_moe", "Qwen2Tokenizer", True),
        ("saved again", "qwen4_exp", "TokenizersBackend", True),
        ("saved again", "qwen3_next", "Qwen2Tokenizer", False),
        ("vocab.json", "qwen3_5", "Qwen2Tokenizer", True),
        ("vocab.json", "qwen3_5_text", None, True),
        ("vocab.json", "llama", "Qwen3_5Tokenizer", True),
    ],
)
def test_qwen3_5_keeps_combining_marks_in_words(telquel, tmp_path, files, model_type, name, keeps_marks):
    """A copy that Qwen2's class has saved again has Qwen2's pattern, which splits words at those marks."""
    published = qwen_files.train(texts.SCRIPTS)
    older = Tokenizer.from_str(published.to_str())
    older.pre_tokenizer = qwen_files.train("", QWEN2_WORDS).pre_tokenizer
    if files == "vocab.json":
        published.model.save(str(tmp_path))
    else:
        (older if files == "saved again" else published).save(str(tmp_path / "tokenizer.json"))
    text = texts.PLAIN + texts.random_unicode(seed=2, length=5000)
    assert published.encode(text).ids != older.encode(text).ids
    expected = (published if keeps_marks else older).encode(text).ids
    auto = configure(tmp_path, {"tokenizer_class": name}, model_type)
    if files != "vocab.json":  # which transformers' Qwen3_5Tokenizer does not read
        assert auto.encode(text) == expected
    assert ids_of(telquel("tokenize", tmp_path, "--file", "-", stdin=text)) == expected
