"""The benchmark's bookkeeping, on made-up measurements: nothing here is timed."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE
from xml.etree import ElementTree

import pytest

from bench import chart, deepseek, delta, engines, programs, report, startup, steps
from bench.engines import Speeds, Telquel, gen_speeds, ik_llama_cpp, llama_cpp, only_test
from bench.programs import BenchError
from bench.rounds import PeerRounds, Rounds, measure
from bench.rows import ROWS, Row, matching
from bench.store import Store
from reference.cases import LLAMA

ROW = Row("tiny", LLAMA, "BF16", prompt=100, generate=20, depth=30)
SIZES = {"weight_bytes": 900e6, "cache_bytes": 100e6, "peak_bytes": 1000e6}


def peer(name, setting, speeds, failure=None):
    return PeerRounds(name, setting, [Speeds(speed, speed) for speed in speeds], failure)


def rounds_of(row=ROW, bf16_gflops=800, peers=(), decode_peak=1000e6):
    decode = {"avg_ts": 20, "bytes_per_token": 820e6, "n_depth": 30, "n_gen": 20, "peak_bytes": decode_peak}
    return Rounds(
        row,
        machine=[{"read_gbps": 36, "f32_gflops": 400, "bf16_gflops": bf16_gflops}],
        prefill=[SIZES | {"avg_ts": 100, "flops_per_token": 2e9}],
        decode=[SIZES | decode],
        peers=list(peers),
    )


def test_the_ratio_is_the_median_of_the_rounds_not_of_the_medians():
    (result,) = report.compare([10, 20, 90], [peer("a", "", [5, 40, 30])], "decode")
    assert (result.ratio, result.lowest_ratio, result.highest_ratio) == (2, 0.5, 3)


def test_each_peer_counts_at_its_best_setting_and_the_fastest_comes_first():
    peers = [peer("a", "", [4]), peer("b", "slow", [1]), peer("b", "fast", [5]), peer("c", "", [99], "crash")]
    results = report.compare([10], peers, "prefill")
    assert [(r.peer, r.setting, r.ratio) for r in results] == [("b", "fast", 2), ("a", "", 2.5)]


@pytest.mark.parametrize(
    ("dtype", "bf16_gflops", "share"), [("BF16", 800, 0.25), ("BF16", None, 0.5), ("F32", 800, 0.5)]
)
def test_shares_of_the_machine(dtype, bf16_gflops, share):
    summary = report.summarise(rounds_of(replace(ROW, dtype=dtype), bf16_gflops))
    assert summary.prefill.share_of_limit == pytest.approx(share)
    assert summary.decode.share_of_limit == pytest.approx(20 * (0.82 + 0.08) / 36)


@pytest.mark.parametrize(
    ("peak", "cells"), [(1214e6, "| 1214 | 1214 | yes |"), (1215e6, "| 1215 | 1214 | **no** |")]
)
def test_memory_is_judged_by_the_worst_run(peak, cells):
    assert cells in report.markdown([rounds_of(decode_peak=peak)])


def test_a_peer_that_failed_is_named():
    assert "a -x failed: crash" in report.markdown([rounds_of(peers=[peer("a", "-x", [], "crash")])])


def test_inference_cpp_is_credited_with_every_pass_and_not_charged_for_sampling():
    stdout = "T 1\nT 2\nDONE 999 209 2\nT 1\nT 50256\nDONE 999 209 2\n"
    stderr = "OP_PROFILE: attn=1us (0.0%) sample=9500us (4.5%) total=209000us\n" * 2
    whole, ended = gen_speeds(stdout, stderr, ROW)
    assert (whole.prefill, whole.decode, ended.decode) == pytest.approx((100, 10, 5), rel=1e-3)


def test_results_are_found_among_log_lines():
    assert only_test('[log] loaded\n[\n  {"avg_ts": 3}\n]\nbye') == {"avg_ts": 3}
    with pytest.raises(BenchError, match="one test"):
        only_test("[\n")


@dataclass
class Recorder:
    """Stands in for telquel or a peer, and notes when it has its turn."""

    name: str
    turns: list
    setting: str = ""
    speeds: tuple = (1, 1)

    def model(self, row, store):
        return None if self.name == "-" else Path("model")

    def machine(self, threads):
        self.turns.append(self.name)

    def phases(self, *args):
        return {}

    def measure(self, row, *args):
        self.turns.append(self.name + self.setting + (row.phases[0][0] if len(row.phases) == 1 else ""))
        if self.name == "!":
            raise BenchError("crash")
        return Speeds(*self.speeds)


def test_rounds_interleave_and_rotate_and_a_failed_peer_drops_out():
    turns = []
    telquel, *peers = (Recorder(name, turns) for name in "tab!-")
    rounds = measure(ROW, telquel, peers, None, count=3, threads=1)
    assert "".join(turns) == "tab!" + "abt" + "bta"
    assert [(len(peer.speeds), peer.failure) for peer in rounds.peers] == [(3, None), (3, None), (0, "crash")]


@pytest.mark.parametrize(("one_peer", "second_round"), [(False, "a1p a2d a4d b t"), (True, "a1p a2d a4d t")])
def test_a_setting_goes_on_only_in_the_phases_that_it_wins_or_nearly(one_peer, second_round):
    turns = []
    entrants = [
        ("a", "1", (9, 5)),
        ("a", "2", (5, 9)),
        ("a", "3", (8, 8)),
        ("a", "4", (1, 8.5)),
        ("b", "", (1, 1)),
    ]
    peers = [Recorder(name, turns, setting, speeds) for name, setting, speeds in entrants]
    rounds = measure(replace(ROW, one_peer=one_peer), Recorder("t", turns), peers, None, count=2, threads=1)
    assert " ".join(turns) == f"t a1 a2 a3 a4 b {second_round}"
    assert {len(peer.speeds) for peer in rounds.peers} == {2}


def test_a_setting_is_compared_only_in_the_phases_that_it_ran_to_the_end():
    dropped = PeerRounds("a", "", [Speeds(5, 99), Speeds(prefill=5)], phases=("prefill",))
    assert [result.ratio for result in report.compare([10, 10], [dropped], "prefill")] == [2]
    assert report.compare([10, 10], [dropped], "decode") == []


@pytest.mark.parametrize(
    ("row", "names"),
    [
        ("slice-nvfp4", {"llama.cpp NVFP4", "llama.cpp MXFP4", "ik_llama.cpp MXFP4"}),
        ("moe-slice-fp8", {"llama.cpp F8_E4M3", "llama.cpp Q8_0", "ik_llama.cpp Q8_0"}),
        ("moe-slice-fp8-block", {"llama.cpp Q8_0", "ik_llama.cpp Q8_0"}),
    ],
)
def test_a_peer_runs_only_the_formats_nearest_to_the_row(monkeypatch, row, names):
    monkeypatch.setattr(Store, "path", lambda *args: Path("model"))
    peers = [*llama_cpp(Path("a")), *ik_llama_cpp(Path("b"))]
    assert {peer.name for peer in peers if peer.model(ROWS[row], Store(Path()))} == names


def test_rows_are_chosen_by_name_or_pattern():
    chosen = matching(["qwen3.5-slice", "slice-fp8", "slice-fp8*"], list(ROWS))
    assert chosen == ["qwen3.5-slice-awq", "slice-fp8", "slice-fp8-block"]
    with pytest.raises(BenchError, match="no row is called slice-fp4"):
        matching(["slice-fp4"], list(ROWS))


def answer_with(monkeypatch, *outputs):
    """Makes the engines' programs print these lists of tests in turn. Returns their commands."""
    commands = []

    def run(command):
        commands.append(" ".join(map(str, command)))
        return programs.Output(json.dumps(outputs[len(commands) - 1]), "", 777, 0, 0)

    monkeypatch.setattr(engines, "run", run)
    return commands


def test_both_phases_share_a_run_and_its_memory_goes_to_the_larger_cache(monkeypatch):
    commands = answer_with(monkeypatch, [{"cache_bytes": 100}, {"cache_bytes": 20}])
    tests = Telquel(Path("t"), "auto").phases(replace(ROW, depth=0), Path("m"), 1)
    assert commands[0].endswith("-p 100 -n 20")
    assert {phase: test["peak_bytes"] for phase, test in tests.items()} == {"prefill": 777, "decode": 0}


def test_ik_llama_cpp_gets_an_untimed_prompt_but_fills_its_depth_once(monkeypatch):
    commands = answer_with(monkeypatch, [{"samples_ts": [1, 50]}], [{"samples_ts": [7]}])
    assert ik_llama_cpp(Path("b"))[0].measure(ROW, Path("m"), 1) == Speeds(50, 7)
    assert [command.partition(" -r ")[2] for command in commands] == [
        "2 -p 100 -n 0",
        "1 -p 0 -n 0 -gp 30,20",
    ]


def test_a_row_that_only_decodes_is_reported_and_drawn():
    rounds = rounds_of(replace(ROW, phases=("decode",)), peers=[peer("a", "", [10])])
    rounds.prefill = []
    text = report.markdown([rounds])
    assert ("prefill" in text, "| a | 10.0 | **2.00**" in text) == (False, True)
    assert chart.ratios([rounds]) == {"tiny": {"decode": 2}}


def test_a_row_of_the_expert_slice_multiplies_by_eight_experts_a_layer_and_the_head():
    layer = 2048 * (2 * 4096 + 2 * 512) + 2048 * 128 + 8 * 3 * 2048 * 768
    assert steps.flops_per_row(ROWS["moe-slice-awq"].config) == 2 * (3 * layer + 4096 * 2048)


@pytest.mark.parametrize(("gflops", "ratio", "verdict"), [(1000, 0.5, "yes"), (100, 1.1, "**no**")])
def test_a_step_is_held_to_the_larger_of_its_limits(monkeypatch, gflops, ratio, verdict):
    monkeypatch.setattr(steps, "flops_per_row", lambda config: 1e9)
    # Two rows that each choose half of the experts read three quarters of them. The step has 600 MB.
    model = {"dense_bytes_per_token": 250e6, "expert_bytes": 400e6, "expert_bytes_per_token": 200e6}
    model["recurrent_state_bytes"] = 12.5e6
    machine = {"read_gbps": 10 if gflops == 1000 else 100, "f32_gflops": gflops, "bf16_gflops": None}
    step = steps.step_of(ROW, model, machine, {"n_parallel": 2, "avg_ts": 50})
    assert step.ratio == pytest.approx(ratio)
    assert steps.cells("tiny", 2, [step])[-1] == verdict


def test_the_delta_rules_share_is_of_the_prompts_time_on_all_threads():
    symbols = ["telquel::cpu::avx2::DeltaStrip<true>::run"] * 300 + ["telquel::cpu::repack"] * 5000
    symbols += ["telquel::cpu::avx2::recurrent_conv"] * 30
    test = {"n_prompt": 100, "samples_ts": [400, 400], "n_threads": 2}
    assert delta.shares(symbols, test) == pytest.approx((0.1, 0.01))
    with pytest.raises(BenchError, match="no sample"):
        delta.shares(symbols[300:], test)


def test_anonymous_memory_leaves_out_mapped_files(tmp_path):
    (tmp_path / "file").write_bytes(bytes(100_000_000))
    script = (
        "import mmap, sys; file = open(sys.argv[1]); own = b'x' * 50_000_000;"
        "mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); print(mapped.find(b'x'), flush=True);"
        "sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path / "file"], stdin=PIPE, stdout=PIPE
    ) as child:
        child.stdout.readline()
        assert 50e6 < startup.anonymous_bytes(child.pid) < 100e6


def test_peak_memory_and_failures_of_a_program():
    assert programs.run([sys.executable, "-c", "b'x' * 1_500_000_000"]).peak_bytes > 1.5e9
    with pytest.raises(BenchError, match="exited with 1: no good"):
        programs.run([sys.executable, "-c", "raise SystemExit('no good')"])


def test_a_peer_without_avx512_is_refused_only_where_the_processor_has_it(monkeypatch):
    plain = Path(shutil.which("true"))
    monkeypatch.setattr(programs, "cpuinfo", lambda field: "avx2")
    programs.require_fair_build(plain, "auto")
    monkeypatch.setattr(programs, "cpuinfo", lambda field: "avx2 avx512f")
    with pytest.raises(BenchError, match="no AVX-512"):
        programs.require_fair_build(plain, "auto")


def test_a_peer_with_avx512_is_refused_when_telquel_is_held_to_avx2(monkeypatch):
    plain = Path(shutil.which("true"))
    monkeypatch.setattr(programs, "cpuinfo", lambda field: "avx2 avx512f")
    programs.require_fair_build(plain, "avx2")
    monkeypatch.setattr(programs, "holds_avx512", lambda path: True)
    with pytest.raises(BenchError, match="build it for AVX2"):
        programs.require_fair_build(plain, "avx2")


def test_int8_and_batched_lines_have_their_own_ratios():
    rounds = rounds_of(replace(ROW, together=8), peers=[peer("a", "", [40]), peer("b", "", [10])])
    rounds.int8, rounds.together = [Speeds(200, 30)], [90]
    text = report.markdown([rounds])
    assert "prefill, `--precision int8` | 200.0 |  | a | 40.0 | **5.00**" in text
    assert "decode, 8 sequences | 90.0 |  | one sequence | 20.0 | **4.50**" in text

    drawing = ElementTree.fromstring(chart.svg([rounds, rounds_of()], "a < b"))
    words = [element.text for element in drawing if element.text]
    assert words[0] == "a < b"
    assert words[-6:] == ["tiny", "2.50", "0.50", "tiny, int8 inputs", "5.00", "0.75"]


def test_rows_share_a_checkpoint_only_if_weights_are_equal(tmp_path):
    store = Store(tmp_path)
    path = store.path(ROW, "safetensors")
    assert store.path(replace(ROW, name="other", prompt=1), "safetensors") == path
    other = store.path(replace(ROW, config=LLAMA | {"num_hidden_layers": 1}), "safetensors")
    assert sorted(tmp_path.iterdir()) == sorted([path, other])


def test_the_figures_of_the_deepseek_slice():
    peers = [PeerRounds("t", "a", [Speeds(50, 2)]), PeerRounds("t", "b", [Speeds(25, 4)])]
    evicted = [{"avg_ts": 1, "disk_bytes": 17 * 300e6}]
    text = deepseek.markdown(
        deepseek.Slice(rounds_of(peers=peers), evicted, [[19, 15, 21]], 90_000_000, False)
    )
    assert re.findall(r"\*\*([\d.]+)\*\*", text) == ["0.46", "2.00", "5.00", "0.75", "0.05"]
    assert re.findall(r"(\w) experts", text) == ["a", "b"]
    assert [
        part for part in ("300 MB from the disk", "10.0% of 900", "**changed**") if part not in text
    ] == []


def test_a_python_that_cannot_run_transformers_is_named_as_the_cause(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho 'No module named torch' >&2; exit 1\n")
    python.chmod(0o755)
    with (
        pytest.raises(BenchError, match="No module named torch"),
        deepseek.transformers(python, ROW, tmp_path, 1),
    ):
        pass
