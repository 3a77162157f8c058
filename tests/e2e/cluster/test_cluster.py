"""Several ranks under mpirun, on this machine."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tekken_files
from common import HANG_SECONDS
from mock_hub import MockHub
from serving import COMPLETIONS, Server, serve
from splitting import CASES, MPI_ENV, TOKENS, bits, job, mpirun


def on_ranks(binary, *models, env=None):
    """Stands for the `telquel` fixture, with a rank for each model folder."""
    return lambda command, _, *rest: mpirun(binary, *((command, model, *rest) for model in models), env=env)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("ranks", "options"), [(2, ()), (3, ("--batch-size", 7))])
def test_ranks_give_the_bits_of_one_process(telquel, binary, model_to_split, tmp_path, name, ranks, options):
    model = model_to_split(name)
    actual = bits(on_ranks(binary, *[model] * ranks), model, tmp_path, *options)
    np.testing.assert_array_equal(actual, bits(telquel, model, tmp_path))


def test_each_rank_has_its_own_devices_and_taps_come_home(telquel, binary, model_to_split, tmp_path):
    model = model_to_split("devstral")
    run = ("run", model, "--ids", "1,2,3,4,5", "-n", 3, "--temperature", 0, "-t", 1, "-b", 2)
    dump = ("--dump-qkv", 2, "--dump-qkv-path")
    telquel(*run, *dump, tmp_path / "one.npz")
    leader = (*run, *dump, tmp_path / "two.npz", "--split", "1,1,1")
    log = mpirun(binary, leader, (*run, "--devices", "cpu,cpu")).stderr
    assert all(f"layer {i} on cpu" in log for i in range(3))
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "two.npz")
    assert list(one) == list(two) != []
    for key in one:
        np.testing.assert_array_equal(one[key], two[key])


def test_ranks_take_rank_0s_kv_cache_and_refuse_a_cache_folder(telquel, binary, model_to_split, tmp_path):
    run = ("run", model_to_split("devstral"), "--ids", "1,2,3,4,5", "--prefill-only", "-t", 1)
    int8 = (*run, "--kv-cache", "int8", "--dump-logits")
    telquel(*int8, tmp_path / "one.npy")
    mpirun(binary, (*int8, tmp_path / "two.npy"), run)
    np.testing.assert_array_equal(np.load(tmp_path / "one.npy"), np.load(tmp_path / "two.npy"))
    refused = mpirun(binary, *[(*run, "--cache-dir", tmp_path / "cache")] * 2, check=False)
    assert refused.returncode != 0
    assert "leave out --cache-dir" in refused.stderr


def planned_shards(telquel, model):
    ranks = json.loads(telquel("inspect", model, "--ranks", 3, "--json").stdout)["ranks"]
    return [set(rank["shards"]) for rank in ranks]


def test_a_rank_needs_only_its_own_shards(telquel, binary, model_to_split, tmp_path):
    model = model_to_split("devstral")
    every = {file.name for file in model.glob("*.safetensors")}
    plan = planned_shards(telquel, model)
    assert all(own < every for own in plan)
    folders = [tmp_path / f"rank{rank}" for rank in range(3)]
    for folder, own in zip(folders, plan, strict=True):
        # A shard that no rank reads, as of a vision tower, must still be somewhere.
        kept = own | (every - set.union(*plan) if folder == folders[0] else set())
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns(*(every - kept)))
    for options in ((), ("--fp8-activations",)):
        actual = bits(on_ranks(binary, *folders), model, tmp_path, *options)
        np.testing.assert_array_equal(actual, bits(telquel, model, tmp_path, *options))

    def error(*models):
        return mpirun(binary, *(("run", each, "--ids", 1) for each in models), check=False).stderr

    needed = min(plan[2] - plan[1] - plan[0])
    assert f"rank 2: this rank's layers need '{needed}'" in error(model, folders[1], folders[1])
    assert f"no rank has '{needed}'" in error(folders[0], folders[1], folders[1])


def test_only_the_rank_with_an_ngram_table_needs_its_shards(telquel, binary, tmp_path):
    model = replace(CASES["qwen4-exp"], shards=60).write(tmp_path / "model")
    places = json.loads((model / "model.safetensors.index.json").read_text())["weight_map"]
    table = {shard for name, shard in places.items() if re.search(r"shard_[4-6]\.", name)}
    plan = planned_shards(telquel, model)
    assert sorted(len(table & own) for own in plan) == [0, 0, len(table)]
    folders = [tmp_path / f"rank{rank}" for rank in range(3)]
    for folder, own in zip(folders, plan, strict=True):
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns(*(set.union(*plan) - own)))
    actual = bits(on_ranks(binary, *folders), model, tmp_path)
    np.testing.assert_array_equal(actual, bits(telquel, model, tmp_path))


def test_shards_in_a_subfolder_are_borrowed_without_a_mark_on_it(telquel, binary, model_to_split, tmp_path):
    model = model_to_split("devstral")
    whole = shutil.copytree(model, tmp_path / "whole")
    (whole / "w").mkdir()
    for shard in model.glob("*.safetensors"):
        (whole / shard.name).rename(whole / "w" / shard.name)
    index = whole / "model.safetensors.index.json"
    index.write_text(index.read_text().replace('"model-', '"w/model-'))
    plan = planned_shards(telquel, model)
    part = shutil.copytree(whole, tmp_path / "part", ignore=shutil.ignore_patterns(*(plan[0] - plan[2])))
    before = set(part.rglob("*"))
    assert len(before) < len(set(whole.rglob("*")))
    actual = bits(on_ranks(binary, whole, whole, part), model, tmp_path)
    np.testing.assert_array_equal(actual, bits(telquel, model, tmp_path))
    assert set(part.rglob("*")) == before


@pytest.mark.parametrize("has_index", [True, False])
def test_a_rank_downloads_only_its_own_shards(telquel, binary, model_to_split, tmp_path, has_index):
    model = model_to_split("devstral")
    published = [file for file in model.iterdir() if has_index or not file.name.endswith(".index.json")]
    with MockHub() as hub:
        hub.publish("owner/tiny", {file.name: file.read_bytes() for file in published})

        def with_own_caches(command, _, *rest):
            ranks = [
                (f"HF_HUB_CACHE={tmp_path}/cache{i}", binary, command, "owner/tiny", *rest) for i in range(3)
            ]
            return mpirun("env", *ranks, env=hub.environment(tmp_path))

        np.testing.assert_array_equal(bits(with_own_caches, model, tmp_path), bits(telquel, model, tmp_path))
    held = [{file.name for file in (tmp_path / f"cache{i}").rglob("*.safetensors")} for i in range(3)]
    every = {file.name for file in model.glob("*.safetensors")}
    assert held == (planned_shards(telquel, model) if has_index else [every] * 3)


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ([("run", "lfm2"), ("run", "devstral")], "rank 1: this rank has another model than rank 0"),
        ([("run", "devstral")] * 4, "4 ranks are too many for a model of 3 layers"),
        ([("run", "lfm2", "--split", "4,0")] * 2, "the split gives rank 1 no layer"),
        ([("run", "lfm2", "--ids", "999")] * 2, "999"),
        ([("tokenize", "lfm2")] * 2, "only run, chat, serve and bench"),
    ],
)
def test_an_error_on_any_rank_ends_the_job(binary, model_to_split, commands, words):
    ranks = [
        (verb, model_to_split(name), *(("--ids", 1) if verb == "run" else ()), *rest)
        for verb, name, *rest in commands
    ]
    assert words in mpirun(binary, *ranks, check=False).stderr


def test_ranks_must_have_the_same_config(binary, model_to_split, tmp_path):
    model = model_to_split("lfm2")
    other = shutil.copytree(model, tmp_path / "other")
    (other / "config.json").write_text(json.dumps(CASES["lfm2"].config | {"rope_theta": 3}))
    assert (
        "another config"
        in mpirun(binary, *(("run", each, "--ids", 1) for each in (model, other)), check=False).stderr
    )


def test_bench_runs_on_ranks(binary, model_to_split):
    command = ("bench", model_to_split("lfm2"), "-p", 100, "-n", 4, "-r", 1, "-t", 1, "-b", 16, "-o", "json")
    results = json.loads(mpirun(binary, command, command).stdout)
    assert [(result["n_prompt"], result["n_gen"], result["avg_ts"] > 0) for result in results] == [
        (100, 0, True),
        (0, 4, True),
    ]


@contextmanager
def served_by(ranks, binary, model, folder, *options, patience=HANG_SECONDS):
    """Gives the server and its ranks' process ids."""
    command = ("serve", model, "--port", 0, "--threads", 1, *options)
    log, env, pids = folder / "ranks.log", MPI_ENV | {"TELQUEL_RANK_TIMEOUT": str(patience)}, {}
    with (
        log.open("w") as errors,
        subprocess.Popen(
            job(binary, *[command] * ranks),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=env,
        ) as process,
    ):
        try:
            server = Server(process, log, None)
            for status in Path("/proc").glob("[0-9]*/status"):
                with suppress(OSError):
                    if f"\nPPid:\t{process.pid}\n" in status.read_text():
                        rank = status.with_name("environ").read_bytes().split(b"OMPI_COMM_WORLD_RANK=")[1][:1]
                        pids[int(rank)] = int(status.parent.name)
            yield server, pids
        finally:
            process.terminate()


def answers(server):
    """Several at once, which share a prefix."""

    def ask(seed):
        body = {
            "prompt": TOKENS[: 70 + 19 * seed],
            "max_tokens": 12,
            "seed": seed,
            "temperature": 1,
            "logprobs": 3,
        }
        return server.json(COMPLETIONS, body)["choices"]

    with ThreadPoolExecutor(5) as clients:
        return list(clients.map(ask, [0, 1, 2, 3, 4] * 2))


@pytest.mark.parametrize("name", CASES)
def test_a_server_on_ranks_answers_as_one_process_does(binary, tmp_path, name):
    model = tekken_files.write_case(CASES[name], tmp_path / "model")
    with serve(binary, model, tmp_path) as server:
        expected = answers(server)
    for ranks in (2, 3):
        with served_by(ranks, binary, model, tmp_path, "--batch-size", 16) as (server, pids):
            assert answers(server) == expected
            os.kill(pids[0], signal.SIGTERM)
            assert server.process.wait(HANG_SECONDS) == 0, server.log.read_text()


def await_sleep(pid):
    """Until all of its threads are seen asleep at once, which never happens to a process that spins."""
    deadline = time.monotonic() + HANG_SECONDS
    threads = Path(f"/proc/{pid}/task")
    while {stat.read_text().rpartition(")")[2].split()[0] for stat in threads.glob("*/stat")} != {"S"}:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("rank", "fate", "words"),
    [
        (1, signal.SIGKILL, "rank 1"),
        (0, signal.SIGKILL, "rank 0"),
        (1, signal.SIGSTOP, "rank 0 has heard nothing from rank 1"),
    ],
)
def test_idle_ranks_sleep_and_a_dead_one_ends_the_job(binary, tmp_path, rank, fate, words):
    model = tekken_files.write_case(CASES["lfm2"], tmp_path / "model")
    # The same limit applies while the ranks start, so it must leave a busy machine time for that.
    with served_by(2, binary, model, tmp_path, patience=15) as (server, pids):
        for pid in [*pids.values()] * 10:
            await_sleep(pid)
        os.kill(pids[rank], fate)
        assert server.process.wait(HANG_SECONDS) != 0
        assert words in server.log.read_text()
