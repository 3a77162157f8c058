"""Past a limit of docs/reference/limits.md comes one clear line, even with little memory."""

import json
import os
import struct
import subprocess

import pytest

from bench.checkpoints import write_checkpoint
from bench.vocabulary import write_byte_tokenizer
from common import HANG_SECONDS
from reference.edits import edit_json

KIBIBYTES = 1_000_000  # of address space
CONFIG = {
    "model_type": "llama",
    "vocab_size": 272,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 128,
}
WEIGHTS, INDEX, TEMPLATE = "model.safetensors", "model.safetensors.index.json", "chat_template.jinja"
ONE_TOKEN = ("--threads", 1, "--max-tokens", 1)
MOST_TENSORS = 1 << 20


@pytest.fixture
def model(tmp_path):
    write_checkpoint(CONFIG, tmp_path)
    write_byte_tokenizer(tmp_path / "tokenizer.json")
    (tmp_path / TEMPLATE).write_text("{{ messages[-1].content }}")
    return tmp_path


@pytest.fixture
def confined(binary, model):
    """Runs the program in the model's folder under `ulimit -v`. `feed` is a shell command for its input."""

    def run(*arguments, feed="true", kibibytes=KIBIBYTES):
        script = f'ulimit -v {kibibytes} && {feed} | "$@"'
        command = ["sh", "-c", script, "sh", binary, *map(str, arguments)]
        return subprocess.run(
            command, cwd=model, capture_output=True, text=True, timeout=HANG_SECONDS, check=False
        )

    return run


@pytest.fixture
def refusal(confined):
    def run(*arguments, **options):
        result = confined(*arguments, **options)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        (line,) = [line for line in result.stderr.splitlines() if line.startswith("telquel: error: ")]
        assert result.stderr.endswith(line + "\n")
        assert len(line) < 500
        return line

    return run


@pytest.fixture
def chat_refusal(refusal):
    return lambda: refusal("run", ".", "--chat", "--prompt", "hi", *ONE_TOKEN)


def write_header(path, text, data=b""):
    path.write_bytes(struct.pack("<Q", len(text)) + text.encode() + data)


def add_empty_tensor(path, name, shape):
    stored = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", stored)[0]
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    write_header(path, json.dumps(json.loads(stored[8:end]) | {name: entry}), stored[end:])


def lengthen(path, size):
    """With a hole, which takes no space."""
    path.touch()
    os.truncate(path, size)


def test_a_sound_model_runs_in_that_memory(confined):
    result = confined("chat", ".", *ONE_TOKEN, feed="echo hi")
    assert result.returncode == 0, result.stderr


class TestModelFiles:
    @pytest.mark.parametrize(
        ("name", "limit"),
        [
            ("config.json", "67.1 MB"),
            ("generation_config.json", "67.1 MB"),
            ("tokenizer_config.json", "67.1 MB"),
            ("architecture.json", "67.1 MB"),
            ("tokenizer.json", "256.0 MB"),
            ("tekken.json", "256.0 MB"),
            (INDEX, "256.0 MB"),
            (TEMPLATE, "16.8 MB"),
            ("CHAT_SYSTEM_PROMPT.txt", "32.0 MB"),
        ],
    )
    def test_a_huge_file(self, chat_refusal, model, name, limit):
        if name == INDEX:
            (model / WEIGHTS).unlink()
        lengthen(model / name, 1 << 33)
        assert f"{name} is larger than the limit of {limit}" in chat_refusal()

    @pytest.mark.parametrize(
        "make", [os.mkfifo, lambda path: path.symlink_to("/dev/zero")], ids=["fifo", "zeros"]
    )
    @pytest.mark.parametrize("name", ["config.json", "params.json", "merges.txt", "vocab.json", "shard"])
    def test_a_file_without_end(self, chat_refusal, model, name, make):
        if name == "params.json":
            (model / WEIGHTS).rename(model / "consolidated.safetensors")
        elif name == "shard":
            (model / WEIGHTS).unlink()
            (model / INDEX).write_text('{"weight_map": {"a": "shard"}}')
        elif name != "config.json":
            (model / "tokenizer.json").rename(
                model / ("vocab.json" if name == "merges.txt" else "merges.txt")
            )
        (model / name).unlink(missing_ok=True)
        make(model / name)
        assert f"{name} is not a regular file" in chat_refusal()

    @pytest.mark.parametrize(
        "name",
        [
            "generation_config.json",
            "adapter_config.json",
            "architecture.json",
            "tekken.json",
            "tokenizer_config.json",
            "special_tokens_map.json",
            "CHAT_SYSTEM_PROMPT.txt",
            TEMPLATE,
        ],
    )
    def test_an_optional_file_that_cannot_be_read_is_not_passed_over(self, chat_refusal, model, name):
        (model / name).unlink(missing_ok=True)
        os.mkfifo(model / name)
        assert f"{name} is not a regular file" in chat_refusal()
        (model / name).unlink()
        (model / name).symlink_to("../blobs/deleted")
        assert f"{name} is a link that cannot be followed" in chat_refusal()

    def test_a_broken_link_does_not_bring_in_another_tokenizer(self, chat_refusal, model):
        (model / "tokenizer").mkdir()
        (model / "tokenizer.json").rename(model / "tokenizer/tokenizer.json")
        (model / "tokenizer.json").symlink_to("../blobs/deleted")
        assert "tokenizer.json is a link that cannot be followed" in chat_refusal()

    def test_a_broken_link_does_not_bring_in_other_weights(self, chat_refusal, model):
        (model / WEIGHTS).rename(model / "model.pt")
        (model / WEIGHTS).symlink_to("../blobs/deleted")
        assert f"{WEIGHTS} is a link that cannot be followed" in chat_refusal()

    @pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
    def test_a_broken_link_does_not_bring_in_an_earlier_checkpoint(self, confined, refusal, model, name):
        for step in ("step-1", "step-2"):
            write_checkpoint(CONFIG, model / "run" / step)
        (model / "run/step-1" / name).unlink()
        (model / "run/step-1" / name).symlink_to("deleted")
        command = ("run", "run", "--ids", 1, *ONE_TOKEN)
        assert confined(*command).returncode == 0  # only the one that would be read matters
        (model / "run/step-1").rename(model / "run/step-3")
        assert f"step-3/{name} is a link that cannot be followed" in refusal(*command)

    def test_a_long_header(self, refusal, model):
        (model / WEIGHTS).write_bytes(struct.pack("<Q", 100_000_001) + b"{")
        lengthen(model / WEIGHTS, 100_000_009)
        assert "100000001 bytes is larger than the limit of 100.0 MB" in refusal("inspect", ".")

    def test_a_header_that_memory_cannot_hold_is_not_called_damaged(self, refusal, model):
        (model / WEIGHTS).write_bytes(struct.pack("<Q", 100_000_000) + b"{")
        lengthen(model / WEIGHTS, 100_000_008)
        assert f"{WEIGHTS}: out of memory" in refusal("inspect", ".")

    def test_too_many_tensors(self, refusal, model):
        listed = "{" + '"a":"b",' * MOST_TENSORS + '"a":"b"}'
        write_header(model / WEIGHTS, listed)
        assert f"{WEIGHTS} has more than {MOST_TENSORS} tensors" in refusal("inspect", ".")
        (model / INDEX).write_text(f'{{"weight_map": {listed}}}')
        assert f"{INDEX} has more than {MOST_TENSORS} tensors" in refusal("inspect", INDEX)

    def test_too_many_shards(self, refusal, model):
        (model / INDEX).write_text(json.dumps({"weight_map": {n: str(n) for n in range(16_385)}}))
        assert "more than 16384 shards" in refusal("inspect", INDEX)

    @pytest.mark.parametrize(
        ("name", "rank", "complaint"),
        [(4097, 16, "limit of 4096 bytes"), (4096, 17, "more than 16 dimensions")],
    )
    def test_a_tensors_name_and_dimensions(self, confined, refusal, model, name, rank, complaint):
        add_empty_tensor(model / WEIGHTS, "a" * 4096, [0] * 16)
        assert confined("inspect", ".").returncode == 0
        add_empty_tensor(model / WEIGHTS, "b" * name, [0] * rank)
        assert complaint in refusal("inspect", ".")

    @pytest.mark.parametrize("key", [key for key in CONFIG if key != "model_type"])
    def test_a_size_in_the_config(self, confined, refusal, model, key):
        edit_json(model / "config.json", **{key: 2**30 + 1})
        assert key in (line := refusal("run", ".", "--ids", 1, *ONE_TOKEN))
        assert "between 1 and 2^30" in line
        # Nothing is allocated on the config's word alone.
        edit_json(model / "config.json", **{key: 2**30})
        result = confined("run", ".", "--ids", 1, *ONE_TOKEN)
        assert result.returncode == (0 if key == "max_position_embeddings" else 1), result.stderr
        assert "out of memory" not in result.stderr

    @pytest.mark.parametrize(
        "rules",
        [
            {
                "normalizer": {
                    "type": "Sequence",
                    "normalizers": [{"type": "Replace", "pattern": {"String": "h"}, "content": "hh"}] * 60,
                }
            },
            {
                "normalizer": {
                    "type": "Sequence",
                    "normalizers": [{"type": "Replace", "pattern": {"Regex": "."}, "content": "h" * 2000}]
                    * 3,
                }
            },
            {"normalizer": {"type": "Prepend", "prepend": "h" * 4000}},
            {
                "decoder": {
                    "type": "Sequence",
                    "decoders": [{"type": "Replace", "pattern": {"Regex": "."}, "content": "hh"}] * 60,
                }
            },
        ],
    )
    def test_a_tokenizer_that_inflates_text(self, chat_refusal, model, rules):
        edit_json(model / "tokenizer.json", **rules)
        assert "more than 32 times as long" in chat_refusal()

    def test_a_tokenizer_that_spells_bytes_again_and_again(self, refusal, model):
        steps = [{"type": "ByteLevel"}] * 5
        edit_json(model / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
        assert "over 4 ByteLevel and Metaspace steps" in refusal("tokenize", ".", "--text", "hi")


def test_a_want_of_memory_names_the_limit(refusal):
    line = refusal(
        "tokenize", ".", "--file", "-", feed="head -c 60000000 /dev/zero | tr '\\0' a", kibibytes=400_000
    )
    assert "out of memory" in line
    assert "409.6 MB" in line


@pytest.mark.parametrize(
    "command",
    [
        ("inspect", "."),
        ("tokenize", ".", "--messages", "config.json"),
    ],
    ids=["config", "messages"],
)
@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (lambda: "[" * 128 + "]" * 128, "nested more than 128"),
        (lambda: "[" + "0," * 4_000_000 + "0]", "more than 4000000 JSON values"),
    ],
    ids=["deep", "wide"],
)
def test_json(refusal, model, command, value, complaint):
    (model / "config.json").write_text(f'{{"a": {value()}}}')
    assert complaint in refusal(*command)


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        (lambda: "x" * 1_000_001, "at most 1.0 MB"),
        (lambda: "{{" + "(" * 101 + "1" + ")" * 101 + "}}", "nested more than 100"),
        (lambda: "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "more than 1500 levels"),
        (lambda: "{{ range(100001) }}", "at most 100000 items"),
        (lambda: "{{ 'x' * 64000001 }}", "grows beyond 64.0 MB"),
        (
            lambda: (
                "{% set n = namespace(all=[]) %}{% for i in range(99) %}"
                "{% set n.all = n.all + ['x' * 1000 * 20000] %}{% endfor %}"
            ),
            "more than 512.0 MB",
        ),
        (
            lambda: "{% set text = 'x' * 200000 %}{% for i in range(100000) %}{{ 'y' in text }}{% endfor %}",
            "more than 100000000 steps",
        ),
    ],
    ids=["size", "nesting", "recursion", "range", "string", "memory", "steps"],
)
def test_templates(chat_refusal, model, template, complaint):
    (model / TEMPLATE).write_text(template())
    assert complaint in chat_refusal()


class TestEndlessInput:
    @pytest.mark.parametrize(
        ("command", "feed"),
        [
            ("run", "cat /dev/zero"),
            ("chat", "cat /dev/zero"),
            ("chat", """(echo '\"\"\"'; yes "$(seq 99 | xargs)")"""),
        ],
    )
    def test_a_prompt(self, refusal, command, feed):
        assert "than the limit of 32.0 MB" in refusal(command, ".", *ONE_TOKEN, feed=feed)

    @pytest.mark.parametrize(
        "command",
        [
            ("run", ".", "--ids", 1, "--json-schema"),
            ("run", ".", "--ids", 1, "--architecture"),
            ("run", ".", "--ids", 1, "--tokenizer"),
            ("run", ".", "--prompt", "hi", "--chat", "--chat-template"),
            ("tokenize", ".", "--messages"),
        ],
        ids=lambda command: command[-1],
    )
    def test_a_file_of_settings(self, refusal, command):
        assert "/dev/zero is larger than the limit of" in refusal(*command, "/dev/zero")

    @pytest.mark.parametrize(
        "command",
        [("tokenize", ".", "--file"), ("perplexity", ".", "--file"), ("run", ".", "--prompt-from-ids")],
        ids=lambda command: command[0],
    )
    def test_a_text_that_outgrows_memory_before_its_limit(self, refusal, command):
        assert "/dev/zero does not fit in memory" in refusal(*command, "/dev/zero", kibibytes=300_000)

    def test_weights(self, refusal):
        assert "/dev/zero is not a regular file" in refusal("inspect", "/dev/zero")
