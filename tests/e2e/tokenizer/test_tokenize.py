"""`telquel tokenize` against the `tokenizers` package."""

import json
import shutil
import sys

import pytest
from tokenizers import Regex, Tokenizer, normalizers

import texts
import vocabularies
from common import ids_of
from vocabularies import added_token, byte_level, metaspace, replace, split

TOKENIZER_FILES = ("tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt", "config.json")
HUB_MODELS = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "roberta": "FacebookAI/roberta-base",
}
PACKAGED = ["mistral", "llama2_layout", "llama3", "qwen2", "tekken", "deepseek"]
MIXED = texts.PLAIN + texts.MARKERS + texts.random_unicode(seed=1, length=20_000)


@pytest.fixture
def tokenize(telquel, tmp_path):
    def run(model, text, *options):
        (tmp_path / "text").write_bytes(text.encode())
        return ids_of(telquel("tokenize", model, "--file", tmp_path / "text", *options))

    return run


def save(spec, folder):
    """Writes a tokenizer.json, and returns the reference's reading of it."""
    document = json.dumps(spec, ensure_ascii=False)
    (folder / "tokenizer.json").write_bytes(document.encode())
    return Tokenizer.from_str(document)


def assert_same(ids, reference, text):
    expected = reference.encode_batch_fast([text])[0].ids
    if ids != expected:
        shared = min(len(ids), len(expected))
        at = next((i for i in range(shared) if ids[i] != expected[i]), shared)
        ours, theirs = (
            [reference.id_to_token(i) for i in x[max(at - 3, 0) : at + 5]] for x in (ids, expected)
        )
        pytest.fail(f"token {at} of {text[:30]!a} differs: {ours!a} instead of {theirs!a}")


@pytest.fixture(scope="module", params=[*HUB_MODELS, *PACKAGED])
def real(request, hub_model, tmp_path_factory):
    """A real tokenizer's folder and reference."""
    name = request.param
    if name in HUB_MODELS:
        folder = hub_model(HUB_MODELS[name], TOKENIZER_FILES)
        return folder, Tokenizer.from_file(str(folder / "tokenizer.json"))
    folder = tmp_path_factory.mktemp(name)
    return folder, save(getattr(vocabularies, name)(), folder)


def test_real_vocabulary(tokenize, real):
    folder, reference = real
    for text in ("", "  two spaces first", "<s>marker first ", MIXED):
        assert_same(tokenize(folder, text), reference, text)


def test_200000_repeats(tokenize, real):
    folder, reference = real
    text = "1".join(character * 200_000 for character in "q \n.")
    assert_same(tokenize(folder, text), reference, text)


def test_ids_equal_those_of_sentencepiece(tokenize, tmp_path):
    save(vocabularies.llama2_layout(), tmp_path)
    assert tokenize(tmp_path, texts.PLAIN) == vocabularies.mistral_pieces().encode(texts.PLAIN, add_bos=True)


def test_gpt2_from_vocab_and_merges(tokenize, hub_model, tmp_path):
    folder = hub_model(HUB_MODELS["gpt2"], TOKENIZER_FILES)
    for name in ("vocab.json", "merges.txt", "config.json"):
        shutil.copy(folder / name, tmp_path)
    assert_same(tokenize(tmp_path, MIXED), Tokenizer.from_file(str(folder / "tokenizer.json")), MIXED)


def test_qwen2_from_vocab_and_merges_saved_on_windows(tokenize, tmp_path):
    spec = vocabularies.qwen2()
    files = {
        "vocab.json": json.dumps(spec["model"]["vocab"]),
        "merges.txt": "\n".join(["#version: 0.2", *spec["model"]["merges"], ""]),
        "added_tokens.json": json.dumps({token["content"]: token["id"] for token in spec["added_tokens"]}),
        "tokenizer_config.json": json.dumps({"tokenizer_class": "Qwen2Tokenizer"}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_same(tokenize(tmp_path, MIXED), Tokenizer.from_str(json.dumps(spec)), MIXED)


def test_tokenizer_option_overrides_the_model(tokenize, hub_model):
    gpt2, roberta = (hub_model(HUB_MODELS[name], TOKENIZER_FILES) for name in ("gpt2", "roberta"))
    ids = tokenize(gpt2, texts.CODE, "--tokenizer", roberta / "tokenizer.json")
    assert_same(ids, Tokenizer.from_file(str(roberta / "tokenizer.json")), texts.CODE)


def revealing(**parts):
    """A tokenizer whose ids show every byte and every cut, because each word starts with a snowman."""
    letters = bytes(range(256)).decode("latin-1").translate(vocabularies.BYTE_ALPHABET)
    steps = [parts.pop("pre_tokenizer")] if "pre_tokenizer" in parts else []
    mark_starts = {**metaspace("always", split=False), "replacement": "☃"}
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, byte_level(), mark_starts]},
        "model": {"type": "BPE", "vocab": {c: i for i, c in enumerate(letters + "☃")}, "merges": []},
        **parts,
    }


BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
REGEXES = [
    r"\w+",
    r"[\w-]+|\W",
    r"\b",
    r"\B.",
    r"\d{,2}",
    r"\s+$|^.",
    r"\h+|\v",
    r"[\u4e00-\u9fa5]+",
    r"\p{Han}+|\p{^L}",
    r"(?m:x.)|(?i:'S)",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"a*",
    r"(?=e)|e",
]
PRE_TOKENIZERS = [
    *(
        split(regex, behavior, invert)
        for regex in (r"[ e]", "e*")
        for behavior in BEHAVIORS
        for invert in (False, True)
    ),
    *map(split, REGEXES),
    {**split(""), "pattern": {"String": "."}},
    *({"type": "Punctuation", "behavior": behavior} for behavior in ("Isolated", "Contiguous")),
    *({"type": "Digits", "individual_digits": individual} for individual in (False, True)),
    {"type": "Whitespace"},
    {"type": "WhitespaceSplit"},
    *(byte_level(True, use_regex) for use_regex in (False, True)),
    *(metaspace(scheme, cut) for scheme in ("always", "first", "never") for cut in (False, True)),
    {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace("first", True)]},
]
NORMALIZERS = [
    *({"type": name} for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")),
    *({"type": "Strip", "strip_left": left, "strip_right": not left} for left in (False, True)),
    {"type": "Prepend", "prepend": "▁"},
    replace(" {2,}", "$0", kind="Regex"),
    replace("e", ""),
]


def describe(component):
    return json.dumps(list(component.values()))


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=describe)
def test_pre_tokenizer(tokenize, tmp_path, pre_tokenizer):
    reference = save(revealing(pre_tokenizer=pre_tokenizer, added_tokens=[added_token("<s>", 257)]), tmp_path)
    text = texts.PLAIN + texts.MARKERS + texts.random_unicode(seed=2, length=2000)
    assert_same(tokenize(tmp_path, text), reference, text)


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=describe)
def test_normalizer(tokenize, tmp_path, normalizer):
    spec = revealing(normalizer=normalizer, pre_tokenizer=metaspace("first", False))
    reference = save({**spec, "added_tokens": [added_token("<s>", 257)]}, tmp_path)
    text = " \u3000" + texts.MARKERS + MIXED + " \n"
    assert_same(tokenize(tmp_path, text), reference, text)


def test_normalizing_200000_marks(tokenize, tmp_path):
    reference = save(revealing(normalizer={"type": "NFC"}), tmp_path)
    text = "a" + "\u0301\u0323" * 100_000
    assert_same(tokenize(tmp_path, text), reference, text)


@pytest.mark.parametrize("flag", ["special", "lstrip", "rstrip", "single_word", "normalized"])
def test_added_token_flag(tokenize, tmp_path, flag):
    contents = ["ab", "abc", "bcd", "<X>", "é", "\t\t"]
    tokens = [added_token(content, 257 + i, **{flag: True}) for i, content in enumerate(contents)]
    reference = save(revealing(added_tokens=tokens, normalizer={"type": "Lowercase"}), tmp_path)
    text = "ab abcd xab ab_ ab1 ab-ab, AB 字ab \u3000<X> \n<x>  <X><X>É é\u0301 a\t\tb ab"
    assert_same(tokenize(tmp_path, text), reference, text)


@pytest.mark.parametrize("fuse_unk", [False, True])
def test_unknown_characters(tokenize, tmp_path, fuse_unk):
    spec = vocabularies.mistral()
    reference = save(
        {**spec, "model": {**spec["model"], "byte_fallback": False, "fuse_unk": fuse_unk}}, tmp_path
    )
    assert_same(tokenize(tmp_path, MIXED), reference, MIXED)


def test_every_character_is_in_the_same_category(tokenize, tmp_path):
    """Replaces each assigned character by a digit that names its category."""
    codes = (code for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF)
    text = normalizers.Replace(Regex(r"[\p{Cn}\p{Co}]+"), "").normalize_str("".join(map(chr, codes)))
    classes = [r"\s", *(rf"\p{{{name}}}" for name in ("N", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "P", "S"))]
    steps = [replace(rf"(?![0-9]){members}", str(i), kind="Regex") for i, members in enumerate(classes)]
    reference = save(revealing(normalizer={"type": "Sequence", "normalizers": steps}), tmp_path)
    assert_same(tokenize(tmp_path, text), reference, text)


def test_refusals_are_one_line(telquel, tmp_path):
    (tmp_path / "text").write_bytes(b"caf\xe9 au lait")
    for spec, cause in [
        (revealing(), "UTF-8 at byte offset 3"),
        (revealing(normalizer={"type": "Nmt"}), "normalizer: the type 'Nmt' is not supported"),
    ]:
        save(spec, tmp_path)
        result = telquel("tokenize", tmp_path, "--file", tmp_path / "text", check=False)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert cause in result.stderr
