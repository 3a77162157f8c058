"""`telquel run` against the traces that tests/reference/regenerate.py recorded from transformers."""

import functools
import json
import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench.tensors import with_defaults
from common import RUN_SECONDS
from reference import cases
from reference.cases import REAL
from reference.quantised import ONE_OF_EACH_KIND, QUANTISED
from reference.traces import FOLDER, STEPS, Trace, mean_kl, require_traced

TINY = cases.TINY | QUANTISED
CASES = TINY | REAL
# Enough to hold every token of a real model's trace; a tiny model's whole vocabulary is less.
REAL_TOP_K = 2048


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, hub_model):
    @functools.cache
    def folder_of(name):
        case, scratch = CASES[name], tmp_path_factory.mktemp("model")
        folder = case.write(scratch) if name in TINY else case.prepare(hub_model(case.repository), scratch)
        return require_traced(name, folder, Trace.load(name).digest)

    return folder_of


@pytest.fixture
def run_trace(telquel, checkpoint, tmp_path_factory):
    """Feeds a case's prompt and forced tokens to `program`, and returns the records of its oracle file."""

    def run(name, *options, program=telquel):
        trace, folder = Trace.load(name), tmp_path_factory.mktemp("run")
        write_oracle(folder / "in.jsonl", trace)
        top_k = with_defaults(TINY[name].config)["vocab_size"] if name in TINY else REAL_TOP_K
        program(
            *("run", checkpoint(name), "--max-tokens", STEPS, *options),
            *("--prompt-from-ids", folder / "in.jsonl", "--force-decode-from-oracle", folder / "in.jsonl"),
            *("--oracle", folder / "out.jsonl", "--oracle-topk", top_k),
        )
        header, *records = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
        assert header["prompt_ids"] == trace.prompt
        assert [{k: v for k, v in record.items() if k != "topk"} for record in records] == positions(trace)
        assert {len(record["topk"]) for record in records} == {top_k}
        return records

    return run


def positions(trace):
    length = len(trace.prompt)
    return [{"phase": "prefill", "pos": length - 1}] + [
        {"phase": "decode", "step": step, "pos": length + step, "input_id": token}
        for step, token in enumerate(trace.forced)
    ]


def write_oracle(path, trace):
    """Only the tokens go in, so the program cannot echo the expected values."""
    header = {"prompt_ids": trace.prompt, "context": len(trace.tokens) + 1}
    lines = [header, *(record | {"topk": []} for record in positions(trace))]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def logprobs_of_traced_tokens(records, trace):
    rows = [{entry["id"]: entry["logprob"] for entry in record["topk"]} for record in records]
    return np.array(
        [
            [row.get(token, -np.inf) for token in ids]
            for row, ids in zip(rows, trace.top_ids.tolist(), strict=True)
        ]
    )


def assert_matches_trace(name, records, precision, where=""):
    trace = Trace.load(name)
    actual = logprobs_of_traced_tokens(records, trace)
    if precision == "f32" or CASES[name].dtype == "F32":
        errors = np.abs(actual - trace.top_logprobs).max(axis=1)
        assert errors.max() <= CASES[name].tolerance, f"{where}: largest error at each step: {errors}"
    else:
        assert mean_kl(trace.top_logprobs, actual) <= trace.bfloat16_kl, where


def logit_bits(records):
    ids = np.array([[entry["id"] for entry in record["topk"]] for record in records], dtype=np.uint32)
    logits = np.array([[entry["logit"] for entry in record["topk"]] for record in records], dtype=np.float32)
    return np.stack([ids, logits.view(np.uint32)])


def test_every_trace_has_a_case():
    assert {path.stem for path in FOLDER.iterdir()} == set(CASES)


def test_mean_kl_counts_the_unlisted_tokens():
    expected = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    assert mean_kl(np.log([[0.5]]), np.log([[0.25]])) == pytest.approx(expected)


@pytest.mark.parametrize("name", [*cases.TINY, *ONE_OF_EACH_KIND])
def test_reference_device_matches_transformers(run_trace, name):
    assert_matches_trace(name, run_trace(name, "--precision", "f32", "--devices", "reference"), "f32")


@pytest.mark.parametrize("name", CASES)
def test_f32_matches_transformers(run_trace, isas, name):
    for isa in isas:
        assert_matches_trace(name, run_trace(name, "--precision", "f32", "--isa", isa), "f32", isa)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.dtype != "F32"])
def test_auto_is_as_close_as_transformers_in_bfloat16(run_trace, isas, name):
    for isa in isas:
        assert_matches_trace(name, run_trace(name, "--isa", isa), "auto", isa)


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_int8_costs_what_its_rounding_predicts(run_trace, isas, name):
    # On 32 normal values, a step of max / 127 adds 11 times the variance that rounding to bfloat16 does.
    trace = Trace.load(name)
    for isa in isas:
        records = run_trace(name, "--precision", "int8", "--isa", isa)
        actual = logprobs_of_traced_tokens(records, trace)
        assert mean_kl(trace.top_logprobs, actual) <= 11 * trace.bfloat16_kl, isa
        alone = run_trace(name, "--precision", "int8", "--isa", isa, "--threads", 1, "--batch-size", 1)
        np.testing.assert_array_equal(logit_bits(alone), logit_bits(records), isa)
        same_as_auto = np.array_equal(logit_bits(records), logit_bits(run_trace(name, "--isa", isa)))
        if name not in ("gptq-8bit-act-order", "ct-w8a8"):  # 8-bit codes need VNNI
            assert same_as_auto == ("fp8" in name), isa


@pytest.mark.parametrize("name", ["llama-f32", "real-gpt2"])
def test_auto_keeps_f32_checkpoints_in_f32(run_trace, name):
    exact = run_trace(name, "--precision", "f32")
    np.testing.assert_array_equal(logit_bits(run_trace(name)), logit_bits(exact))


@pytest.mark.parametrize(
    "name",
    [
        "real-gpt2",
        "real-gpt2-bf16",
        "llama-wide-bf16",
        "mistral-long-window-bf16",
        "lfm2",
        "lfm2-bf16",
        *QUANTISED,
    ],
)
def test_logits_do_not_depend_on_threads_or_batch_size(run_trace, name):
    expected = logit_bits(run_trace(name, "--threads", 1))
    for threads, batch_size in [(2, 1), (2, 7), (3, 64)]:
        records = run_trace(name, "--threads", threads, "--batch-size", batch_size)
        np.testing.assert_array_equal(logit_bits(records), expected, f"{threads=}, {batch_size=}")


@pytest.mark.parametrize("name", ["real-gpt2", "llama-wide-bf16", "lfm2-bf16", *ONE_OF_EACH_KIND])
def test_prefill_gives_the_logits_of_decode(telquel, checkpoint, run_trace, tmp_path, name):
    ids = ",".join(map(str, Trace.load(name).tokens))
    telquel("run", checkpoint(name), "--ids", ids, "--prefill-only", "--dump-logits", tmp_path / "last.npy")
    prefilled = np.load(tmp_path / "last.npy")
    assert (prefilled.dtype, prefilled.ndim) == (np.float32, 1)
    tokens, decoded = logit_bits(run_trace(name))[:, -1]
    np.testing.assert_array_equal(prefilled[tokens].view(np.uint32), decoded)


def test_oracle_entries_are_sorted_and_normalised(run_trace):
    for record in run_trace("llama-f32"):
        logits = np.array([entry["logit"] for entry in record["topk"]])
        assert (np.diff(logits) <= 0).all()
        expected = logits - np.logaddexp.reduce(logits)
        np.testing.assert_allclose([entry["logprob"] for entry in record["topk"]], expected, atol=1e-5)


x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="the binary is not for x86-64")


@x86_only
def test_no_instruction_set_of_this_processor_goes_untested(isas):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "portable": set(),
        "avx2": {"avx2", "fma", "f16c"},
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    }
    assert {isa for isa, needed in needs.items() if needed <= flags} <= set(isas)


class Emulated:
    """The program on an emulated processor. `stderr` is that of the last run, less QEMU's own lines."""

    def __init__(self, binary, cpu):
        self.command = ["qemu-x86_64", "-cpu", cpu, binary]
        self.stderr = ""

    def __call__(self, *args, status=0):
        command = [str(arg) for arg in (*self.command, *args)]
        result = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=RUN_SECONDS, check=False
        )
        self.stderr = "\n".join(line for line in result.stderr.splitlines() if not line.startswith("qemu-"))
        assert result.returncode == status, result.stderr


@x86_only
@pytest.mark.parametrize(("cpu", "kernels"), [("Haswell", "avx2"), ("Nehalem", "portable")])
@pytest.mark.parametrize("precision", ["f32", "auto"])
@pytest.mark.parametrize("name", ["llama-f32", "llama-f16", "llama-bf16", "gpt2-bf16"])
def test_older_processors_get_their_own_kernels(binary, run_trace, cpu, kernels, precision, name):
    program = Emulated(binary, cpu)
    assert_matches_trace(name, run_trace(name, "--precision", precision, program=program), precision)
    assert kernels in program.stderr
    assert "avx512" not in program.stderr


@x86_only
@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_every_weight_format_runs_without_avx512(binary, run_trace, name):
    program = Emulated(binary, "Haswell")
    assert_matches_trace(name, run_trace(name, program=program), "auto")
    assert "avx2" in program.stderr


@x86_only
@pytest.mark.parametrize(("cpu", "isa"), [("Haswell", "avx512"), ("Nehalem", "avx2")])
def test_an_instruction_set_that_the_processor_lacks_is_refused(binary, checkpoint, cpu, isa):
    program = Emulated(binary, cpu)
    program("run", checkpoint("llama-f32"), "--ids", "1,2", "--isa", isa, status=1)
    assert isa in program.stderr


@x86_only
def test_threads_follow_a_cgroups_quota_and_the_log_says_so(binary, checkpoint, tmp_path):
    for name, text in {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "150000 100000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    # The emulator looks for every absolute path under this folder first.
    emulator = ["qemu-x86_64", "-L", tmp_path]
    command = [*emulator, binary, "run", checkpoint("llama-f32"), "--ids", "1,2", "-n", "1"]
    eight_cores = os.environ | {"HWLOC_SYNTHETIC": "core:8 pu:1"}
    result = subprocess.run(
        command, env=eight_cores, capture_output=True, text=True, timeout=RUN_SECONDS, check=True
    )
    assert "using 1 of 8 cores: the cgroup allows 1.5 CPUs" in result.stderr
