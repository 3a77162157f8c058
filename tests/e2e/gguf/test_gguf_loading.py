"""Finding and opening GGUF files, their metadata, and the line that each kind of bad file gets."""

import json
import os
import re
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest

from bench.checkpoints import write_checkpoint
from cache_dirs import PROMPT, assert_run_resumes
from gguf_files import PLAIN_LLAMA, write_file, write_gguf
from reference.gguf_cases import GGUF_CASES, LLAMA, Encoded
from splitting import mpirun

IDS = [3, 1, 4, 1, 5, 9, 2, 6]


def vector(*values):
    return Encoded("F32", np.array(values, np.float32))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.fixture
def parts(tmp_path):
    write_gguf(tmp_path / "model.gguf", tensors_per_part=8)
    return [tmp_path / f"model-{number:05}-of-00003.gguf" for number in (1, 2, 3)]


@pytest.fixture
def original(logits_after, tmp_path_factory):
    """The logits of the checkpoint that write_gguf() converts, with these changes to its config."""
    return lambda **keys: logits_after(write_checkpoint(LLAMA | keys, tmp_path_factory.mktemp("plain")), IDS)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_any_part_or_the_folder_opens_a_split_file(logits_after, original, parts):
    expected = original()
    for model in (parts[0], parts[2], parts[0].parent):
        assert_close(logits_after(model, IDS), expected)


def test_a_file_is_known_by_its_magic_and_ignores_its_neighbours(logits_after, original, tmp_path):
    for name in ("config.json", "generation_config.json", "architecture.json", "adapter_config.json"):
        (tmp_path / name).write_text("not JSON")
    for name in ("sha256-0a1b", "consolidated.bin"):
        assert_close(logits_after(write_gguf(tmp_path / name), IDS), original())


def test_a_folder_gives_its_one_model(logits_after, load_error, original, tmp_path):
    write_gguf(tmp_path / "a-Q8_0.gguf")
    for name in ("mmproj-F16.gguf", "a.imatrix.gguf", "mtp-a.gguf", "._a-Q8_0.gguf"):
        (tmp_path / name).write_bytes(b"GGUF")
    assert_close(logits_after(tmp_path, IDS), original())
    write_gguf(tmp_path / "a-F16.gguf", tensors_per_part=11)
    assert "2 GGUF models; give one of them as the model: 'a-F16-00001-of-00002.gguf', 'a-Q8_0.gguf'" in (
        load_error(tmp_path)
    )
    write_checkpoint(LLAMA | {"rope_theta": 70.0}, tmp_path)
    assert_close(logits_after(tmp_path, IDS), original(rope_theta=70.0))


@pytest.mark.parametrize("name", ["a-mtp-q8_0.gguf", "a-Q8_0-imatrix.gguf"])
def test_a_model_may_have_a_companions_word_in_its_name(logits_after, original, tmp_path, name):
    write_gguf(tmp_path / name)
    (tmp_path / "a-dflash-Q8_0.gguf").write_bytes(b"GGUF")
    assert_close(logits_after(tmp_path, IDS), original())


def test_a_missing_or_misplaced_part_is_named(load_error, parts, path):
    parts[1].rename(path)
    assert "model-00002-of-00003.gguf is missing, and the model needs all 3" in load_error(parts[2])
    assert "model.gguf holds part 2 of 3" in load_error(path)
    shutil.copy(parts[2], parts[1])
    assert "model-00002-of-00003.gguf holds part 3 of 3" in load_error(parts[0])


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda data: data[:100], "is truncated: it ends within its header"),
        (lambda data: data[:-100], "is truncated: it has"),
        (lambda data: b"<html>" + data, "is not a GGUF file"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_refused(load_error, path, damage, line):
    path.write_bytes(damage(write_gguf(path).read_bytes()))
    assert line in load_error(path)


@pytest.mark.parametrize(("number", "line"), [(99, "the unknown type 99"), (35, "type TQ2_0")])
def test_an_unsupported_type_is_named(load_error, path, number, line):
    entry = b"output_norm.weight" + struct.pack("<IQ", 1, LLAMA["hidden_size"])
    path.write_bytes(
        write_gguf(path).read_bytes().replace(entry + bytes(4), entry + struct.pack("<I", number))
    )
    assert f"tensor 'output_norm.weight' has {line}" in load_error(path)


@pytest.mark.parametrize(
    ("metadata", "tensors", "line"),
    [
        ({"general.architecture": "clip"}, ["v.post_ln.weight"], "a vision or audio projector"),
        ({"general.type": "adapter"}, ["blk.0.attn_q.weight.lora_a"], "a LoRA adapter"),
        ({"general.type": "imatrix"}, ["blk.0.attn_q.weight.counts"], "an importance matrix"),
        ({}, [], "only a vocabulary"),
        ({"llama.nextn_predict_layers": 1}, ["blk.4.nextn.enorm.weight"], "only a draft head"),
        ({"general.architecture": "mamba"}, ["output_norm.weight"], "architecture is 'mamba', an unknown"),
    ],
)
def test_what_is_no_supported_model_is_named(load_error, path, metadata, tensors, line):
    write_file(path, {"general.architecture": "llama"} | metadata, dict.fromkeys(tensors, vector(1)))
    assert line in load_error(path)


@pytest.mark.parametrize(
    ("metadata", "tensors", "line"),
    [
        ({"llama.block_count": None}, {}, "llama.block_count is missing"),
        ({"llama.context_length": 0}, {}, "llama.context_length (read as max_position_embeddings) is '0'"),
        ({"llama.rope.dimension_count": 8}, {}, "llama.rope.dimension_count (read as partial_rotary_factor)"),
        ({"llama.rope.scaling.type": "longrope"}, {}, "llama.rope.scaling.type (read as"),
        ({"llama.expert_count": 8}, {}, "llama.expert_count marks a Mixtral"),
        ({"llama.attention.causal": False}, {}, "llama.attention.causal (read as is_causal) is 'false'"),
        (
            {"llama.feed_forward_length": 96},
            {},
            "'blk.0.ffn_gate.weight' has shape [128, 64], but the metadata",
        ),
        ({}, {"blk.1.attn_v.weight": None}, "tensor 'blk.1.attn_v.weight' is missing"),
        ({}, {"blk.1.attn_sinks.weight": vector(1)}, "not used: 'blk.1.attn_sinks.weight'"),
        ({}, {"blk.1.attn_v.scale": vector(np.inf)}, "scale 'blk.1.attn_v.scale' is inf"),
    ],
)
def test_errors_use_the_names_in_the_file(load_error, path, metadata, tensors, line):
    assert line in load_error(write_gguf(path, metadata=metadata, tensors=tensors))


@pytest.mark.parametrize(
    "metadata",
    [
        {"llama.logit_scale": 0.5},
        {"llama.rope.scaling.attn_factor": 2.0},
        {"prism.hadamard.version": 1},
        {"general.sampling.mirostat": 2},
        {"general.sampling.sequence": "top_k;temperature"},
    ],
    ids=lambda metadata: next(iter(metadata)),
)
def test_a_key_that_is_not_honoured_is_refused_with_a_way_out(telquel, load_error, path, metadata):
    line = load_error(write_gguf(path, metadata=metadata))
    setting = line.partition("add --set ")[2].split()[0]
    assert setting.startswith(f"{next(iter(metadata))}=")
    telquel("run", path, "--ids", "1,2", "--max-tokens", 1, "--set", setting)


def test_harmless_keys_and_a_vision_encoder_change_nothing(logits_after, original, path):
    metadata = {"general.name": "x", "quantize.imatrix.file": "x", "someone.version": "2"}
    metadata |= {"llama.vision.block_count": 1, "llama.rope.scaling.finetuned": True, "llama.expert_count": 0}
    write_gguf(path, metadata=metadata, tensors={"v.post_ln.weight": vector(1)})
    assert_close(logits_after(path, IDS), original())


@pytest.mark.parametrize("key", ["rope_theta", "llama.rope.freq_base"])
def test_set_takes_either_name_of_a_key(logits_after, original, path, key):
    assert_close(logits_after(write_gguf(path), IDS, "--set", f"{key}=70"), original(rope_theta=70.0))


def test_yarn_attn_factor_is_never_guessed(logits_after, load_error, original, path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    keys = {"type": "yarn", "factor": 4.0, "original_context_length": 64}

    def with_factor(value):
        metadata = {f"llama.rope.scaling.{k}": v for k, v in (keys | {"yarn_attn_factor": value}).items()}
        return write_gguf(path, metadata=metadata)

    usual = original(rope_scaling=yarn)
    # DeepSeek-R1-0528-Qwen3-8B's attn_factor, which transformers ignores, and then YaRN's own magnitude.
    for value in (0.8782488562869419, 1.138629436111989):
        assert_close(logits_after(with_factor(value), IDS), usual)
    absolute, ignoring = re.findall(r"--set (\S+)", load_error(with_factor(1.5)))
    assert_close(logits_after(path, IDS, "--set", ignoring), usual)
    assert_close(
        logits_after(path, IDS, "--set", absolute), original(rope_scaling=yarn | {"attention_factor": 1.5})
    )


def test_a_description_is_refused(load_error, path, tmp_path):
    (tmp_path / "own.json").write_text("{}")
    assert "own.json cannot describe" in load_error(write_gguf(path), "--architecture", tmp_path / "own.json")


def test_a_decay_rate_must_be_negative(load_error, path):
    write_gguf(path, GGUF_CASES["gguf-qwen35"], tensors={"blk.1.ssm_a": vector(-1, -1, 0.5, -1, -1, -1)})
    assert "tensor 'blk.1.ssm_a' holds 0.5" in load_error(path)


def test_sampling_defaults_are_those_of_a_generation_config(telquel, tmp_path):
    def reply(model):
        return telquel("run", model, "--ids", "1,2,3", "--max-tokens", 40, "--seed", 1).stdout

    settings = {"temperature": 1.5, "top_k": 30, "top_p": 0.875, "min_p": 0.125, "repetition_penalty": 1.25}
    names = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
    metadata = {f"general.sampling.{names.get(key, key)}": value for key, value in settings.items()}
    folder = write_checkpoint(LLAMA, tmp_path / "plain")
    greedy = reply(folder)
    assert reply(write_gguf(tmp_path / "greedy.gguf")) == greedy
    (folder / "generation_config.json").write_text(json.dumps(settings | {"do_sample": True}))
    assert reply(write_gguf(tmp_path / "sampling.gguf", metadata=metadata)) == reply(folder) != greedy


def test_penalty_last_n_is_the_default_repetition_window(telquel, path):
    def reply(*options):
        return telquel("run", path, "--ids", "1,2,3", "--max-tokens", 40, "--threads", 1, *options).stdout

    write_gguf(path)
    short, whole = (reply("--repetition-penalty", 0.5, "--repetition-window", n) for n in (1, -1))
    write_gguf(path, metadata={"general.sampling.penalty_repeat": 0.5, "general.sampling.penalty_last_n": 1})
    assert reply() == short != whole
    assert reply("--repetition-window", 100) == reply("--set", "repetition_window=-1") == whole


def test_inspect_lists_the_tensors_of_the_file(telquel, path):
    case = GGUF_CASES["gguf-qwen35moe"]
    report = json.loads(telquel("inspect", write_gguf(path, case), "--json").stdout)
    tensors = {tensor["name"]: tensor for tensor in report["tensors"]}
    assert (report["architecture"], report["layers"], report["draft_head"]) == ("qwen3_5_moe_text", 3, True)
    assert {tensor["use"] for tensor in tensors.values()} == {"used"}
    stack = tensors["blk.2.ffn_up_exps.weight"]
    assert (stack["dtype"], stack["shape"], stack["bytes"]) == ("MXFP4", [5, 64, 64], 5 * 64 * 2 * 17)


def test_the_cache_on_disk_tells_files_apart_by_their_metadata(logits_after, path, tmp_path):
    cache, other = tmp_path / "cache", tmp_path / "other.gguf"
    assert_run_resumes(logits_after, write_gguf(path, metadata={"llama.rope.freq_base": 71.0}), cache)
    expected = logits_after(write_gguf(other, metadata={"llama.rope.freq_base": 70.0}), PROMPT)
    shutil.copyfile(other, path)
    np.testing.assert_array_equal(logits_after(path, PROMPT, "--cache-dir", cache), expected)


def test_a_part_that_changes_while_in_use_stops_the_model(parts):
    import telquel

    model = telquel.Model(parts[0], context=64, threads=1)
    model.generate(IDS, max_tokens=1)
    os.truncate(parts[2], 100)
    with pytest.raises(telquel.StorageError, match="while in use"):
        model.generate(IDS, max_tokens=1)


def test_a_gguf_drafts_for_another(telquel, path, tmp_path):
    run = ("run", write_gguf(path), "--ids", "1,2,3", "--max-tokens", 24, "--threads", 1)
    draft = write_gguf(tmp_path / "draft.gguf", replace(PLAIN_LLAMA, types={"": "Q8_0"}))
    assert telquel(*run, "--draft", draft).stdout == telquel(*run).stdout


def test_ranks_give_the_bits_of_one_process_and_need_the_same_metadata(telquel, binary, parts, path):
    def run(model, *more):
        return ("run", model, "--ids", "1,2,3,4,5", "--prefill-only", "--threads", 1, *more)

    one, two = path.with_name("one.npy"), path.with_name("two.npy")
    telquel(*run(parts[0], "--dump-logits", one))
    mpirun(binary, run(parts[0], "--dump-logits", two), run(parts[1]))
    np.testing.assert_array_equal(np.load(one), np.load(two))
    other = write_gguf(path, metadata={"llama.rope.freq_base": 70.0})
    assert "another config" in mpirun(binary, run(parts[0]), run(other), check=False).stderr
