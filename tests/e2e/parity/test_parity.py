"""`telquel run` against the traces that tests/reference/regenerate.py recorded from transformers."""

import functools
import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench.tensors import with_defaults
from common import RUN_SECONDS
from predictions import predict
from reference import cases
from reference.cases import REAL
from reference.quantised import ONE_OF_EACH_KIND, QUANTISED
from reference.traces import FOLDER, Trace, mean_kl, require_traced

TINY = cases.TINY | QUANTISED
CASES = TINY | REAL
# Every case runs on the best instruction set. These run on all of them, and on the other back ends.
KINDS = [
    *cases.ONE_OF_EACH_KIND,
    *ONE_OF_EACH_KIND,
    *(
        name
        for name in QUANTISED
        if re.search("act-order|partial|long-rows", name) and name not in ONE_OF_EACH_KIND
    ),
]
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
    """What `program` predicts after a case's prompt, and after each of its forced tokens."""

    def run(name, *options, program=telquel):
        trace, scratch = Trace.load(name), tmp_path_factory.mktemp("run")
        top_k = with_defaults(TINY[name].config)["vocab_size"] if name in TINY else REAL_TOP_K
        lengths = {"prompt": len(trace.prompt), "top_k": top_k}
        return predict(program, checkpoint(name), trace.tokens, scratch, *options, **lengths)

    return run


def isas_for(name, isas):
    return isas if name in KINDS or name == "real-gpt2-bf16" else ["auto"]


def assert_matches_trace(name, predictions, precision, where=""):
    trace = Trace.load(name)
    actual = predictions.of(trace.top_ids)
    if precision == "f32" or CASES[name].dtype == "F32":
        errors = np.abs(actual - trace.top_logprobs).max(axis=1)
        assert errors.max() <= CASES[name].tolerance, f"{where}: largest error at each step: {errors}"
    else:
        assert mean_kl(trace.top_logprobs, actual) <= trace.bfloat16_kl, where


def test_every_trace_has_a_case():
    assert {path.stem for path in FOLDER.iterdir()} == set(CASES)


def test_mean_kl_counts_the_unlisted_tokens():
    expected = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    assert mean_kl(np.log([[0.5]]), np.log([[0.25]])) == pytest.approx(expected)


@pytest.mark.parametrize("name", [*cases.ONE_OF_EACH_KIND, *ONE_OF_EACH_KIND])
def test_reference_device_matches_transformers(run_trace, name):
    assert_matches_trace(name, run_trace(name, "--precision", "f32", "--devices", "reference"), "f32")


@pytest.mark.parametrize("name", CASES)
def test_f32_matches_transformers(run_trace, isas, name):
    for isa in isas_for(name, isas):
        assert_matches_trace(name, run_trace(name, "--precision", "f32", "--isa", isa), "f32", isa)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.dtype != "F32"])
def test_auto_is_as_close_as_transformers_in_bfloat16(run_trace, isas, name):
    for isa in isas_for(name, isas):
        assert_matches_trace(name, run_trace(name, "--isa", isa), "auto", isa)


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_int8_costs_what_its_rounding_predicts(run_trace, isas, name):
    # On 32 normal values, a step of max / 127 adds 11 times the variance that rounding to bfloat16 does.
    trace = Trace.load(name)
    for isa in isas:
        found = run_trace(name, "--precision", "int8", "--isa", isa)
        assert mean_kl(trace.top_logprobs, found.of(trace.top_ids)) <= 11 * trace.bfloat16_kl, isa
        alone = run_trace(name, "--precision", "int8", "--isa", isa, "--threads", 1, "--batch-size", 1)
        np.testing.assert_array_equal(alone.bits, found.bits, isa)
        same_as_auto = np.array_equal(found.bits, run_trace(name, "--isa", isa).bits)
        if name not in ("gptq-8bit-act-order", "ct-w8a8"):  # 8-bit codes need VNNI
            assert same_as_auto == ("fp8" in name), isa


@pytest.mark.parametrize("name", ["llama-f32", "real-gpt2"])
def test_auto_keeps_f32_checkpoints_in_f32(run_trace, name):
    exact = run_trace(name, "--precision", "f32")
    np.testing.assert_array_equal(run_trace(name).bits, exact.bits)


@pytest.mark.parametrize(
    "name",
    [
        "llama-f32",
        "real-gpt2-bf16",
        "llama-wide-bf16",
        "mistral-long-window-bf16",
        "lfm2",
        "lfm2-bf16",
        *(name for name in QUANTISED if name in KINDS),
    ],
)
def test_logits_do_not_depend_on_threads_or_batch_size(run_trace, name):
    expected = run_trace(name, "--threads", 1).bits
    for threads, batch_size in [(2, 1), (2, 7), (3, 64)]:
        found = run_trace(name, "--threads", threads, "--batch-size", batch_size)
        np.testing.assert_array_equal(found.bits, expected, f"{threads=}, {batch_size=}")


@pytest.mark.parametrize("name", ["real-gpt2", "llama-wide-bf16", "lfm2-bf16", *ONE_OF_EACH_KIND])
def test_prefill_gives_the_logits_of_decode(logits_after, checkpoint, run_trace, name):
    prefilled = logits_after(checkpoint(name), Trace.load(name).tokens)
    assert (prefilled.dtype, prefilled.ndim) == (np.float32, 1)
    tokens, decoded = run_trace(name).bits[-1]
    np.testing.assert_array_equal(prefilled[tokens].view(np.uint32), decoded)


def test_oracle_entries_are_sorted_and_normalised(run_trace):
    found = run_trace("llama-f32")
    assert (np.diff(found.logits) <= 0).all()
    expected = found.logits - np.logaddexp.reduce(found.logits, axis=1, keepdims=True)
    np.testing.assert_allclose(found.logprobs, expected, atol=1e-5)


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
@pytest.mark.parametrize(
    ("name", "precision"), [("llama-f16", "auto"), ("gpt2-bf16", "f32"), ("gpt2-bf16", "auto")]
)
def test_older_processors_get_their_own_kernels(binary, run_trace, cpu, kernels, precision, name):
    program = Emulated(binary, cpu)
    assert_matches_trace(name, run_trace(name, "--precision", precision, program=program), precision)
    assert kernels in program.stderr
    assert "avx512" not in program.stderr


@x86_only
@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_every_weight_format_runs_without_avx512(binary, run_trace, name):
    """It would crash if an instruction of a later set had slipped into the code that all builds share."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    program = Emulated(binary, "Haswell")
    if "avx2" in flags and not flags & {"avx512f", "avx_vnni"}:
        program.command = [binary]  # this processor is such a one itself, and a hundred times as fast
    assert_matches_trace(name, run_trace(name, program=program), "auto")
    assert "avx2" in program.stderr


@x86_only
@pytest.mark.parametrize(("cpu", "isa"), [("Haswell", "amx"), ("Haswell", "avx512"), ("Nehalem", "avx2")])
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
