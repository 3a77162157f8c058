"""A model whose files change after it was opened gives an error, or the answers that it gave before."""

import json
import mmap
import os
import resource
import shutil
import subprocess

import pytest

import small_model
from bench.checkpoints import write_checkpoint
from common import HANG_SECONDS
from serving import COMPLETIONS, serve

REQUEST = {"prompt": "the café", "max_tokens": 6, "temperature": 0, "logprobs": 1}


def write_in_place(shard, other):
    with shard.open("r+b") as file:
        file.write(other.read_bytes())


def write_and_set_the_time_back(shard, other):
    before = shard.stat()
    write_in_place(shard, other)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_through_a_mapping(shard, other):
    with shard.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = other.read_bytes()


def move_and_write(shard, other):
    write_in_place(shard.rename(shard.with_name("moved")), other)


def link_and_delete(shard, _):
    shard.with_name("link").hardlink_to(shard)
    shard.unlink()


WRITES = {
    "cp": lambda shard, other: shutil.copyfile(other, shard),
    "truncation": lambda shard, _: os.truncate(shard, 100),
    "in place": write_in_place,
    "time set back": write_and_set_the_time_back,
    "mapping": write_through_a_mapping,
    "moved first": move_and_write,
}
HARMLESS = {
    "rename over": lambda shard, other: shutil.copy(other, shard.with_name("new")).replace(shard),
    "delete": lambda shard, _: shard.unlink(),
    "chmod": lambda shard, _: shard.chmod(0o400),
    "hard link": link_and_delete,
    "read": lambda shard, _: shard.read_bytes(),
}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The last shard of a model that has the same shape, and other weights."""
    folder = tmp_path_factory.mktemp("other")
    write_checkpoint(small_model.CONFIG, folder, shards=2, seed=7)
    return last_shard(folder)


@pytest.fixture
def model(tmp_path):
    return small_model.write(tmp_path / "model")


def last_shard(folder):
    return max(folder.glob("*.safetensors"))


@pytest.mark.parametrize("change", WRITES)
@pytest.mark.parametrize("changed", ["model", "draft"])
def test_the_server_refuses_once_weights_are_written(binary, model, other, tmp_path, change, changed):
    draft = shutil.copytree(model, tmp_path / "draft")
    shard = last_shard(tmp_path / changed)
    with serve(binary, model, tmp_path, "--context", 64, "--draft", draft) as server:
        server.json(COMPLETIONS, REQUEST)
        WRITES[change](shard, other)
        for path, body in (
            (COMPLETIONS, REQUEST),
            (COMPLETIONS, REQUEST | {"stream": True}),
            ("/health", None),
        ):
            message = server.json(path, body, status=503)["error"]["message"]
            assert f"{shard.name} was rewritten" in message
            assert str(tmp_path) not in message
        assert server.log.read_text().count("must be restarted") == 1


@pytest.mark.parametrize("change", HARMLESS)
def test_the_server_goes_on_with_the_old_model(binary, model, other, tmp_path, change):
    with serve(binary, model, tmp_path, "--context", 64) as server:
        before = server.json(COMPLETIONS, REQUEST)["choices"]
        HARMLESS[change](last_shard(model), other)
        assert server.json(COMPLETIONS, REQUEST)["choices"] == before
        assert server.json("/health") == {"status": "ok"}


@pytest.mark.parametrize("change", WRITES)
def test_a_reply_in_the_library_stops_at_the_next_step(model, other, change):
    import telquel

    opened = telquel.Model(model, context=64, threads=1, speculate=False)
    stream = opened.stream([1, 2, 3], max_tokens=50, ignore_eos=True)
    next(stream)
    WRITES[change](last_shard(model), other)
    with pytest.raises(telquel.StorageError, match="while in use"):
        next(stream)
    with pytest.raises(telquel.StorageError, match="while in use"):
        opened.generate([1, 2, 3], max_tokens=1)


def test_the_library_keeps_the_template_that_it_opened(model):
    import telquel

    opened = telquel.Model(model, context=64)
    (model / "chat_template.jinja").write_text("another")
    prompt = opened.tokenizer.decode(opened.tokenizer.encode_chat("Hi"))
    assert prompt.startswith("«user» Hi")


def test_pythons_taps_are_never_those_of_a_replaced_model(model, other):
    import telquel

    opened = telquel.Model(model, context=64)
    HARMLESS["rename over"](last_shard(model), other)
    with pytest.raises(telquel.StorageError, match="changed since the model was opened"):
        opened.taps([1, 2])


def start(binary, model, *options):
    """Its reply fills the pipe, so it cannot finish until the test reads on."""
    command = [binary, "run", model, "--ids", "1,2,3", "--ignore-eos", "--seed", "1", "-t", "1", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pipesize=4096, bufsize=0)


@pytest.mark.parametrize("change", ["cp", "truncation", "in place"])
def test_run_prints_only_the_old_models_text(binary, model, other, change):
    with start(binary, model, "-n", "6000") as process:
        expected = process.communicate(timeout=HANG_SECONDS)[0]
    with start(binary, model, "-n", "100000") as process:
        text = process.stdout.read(1)
        WRITES[change](last_shard(model), other)
        rest, log = process.communicate(timeout=HANG_SECONDS)
    assert (process.returncode, b"while in use" in log) == (1, True)
    assert expected.startswith(text + rest)


def test_the_second_pass_of_taps_refuses_another_config(binary, model, tmp_path):
    with start(binary, model, "-n", "6000", "--taps", tmp_path / "t.safetensors") as process:
        process.stdout.read(1)
        (model / "config.json").write_text(json.dumps(small_model.CONFIG | {"rope_theta": 9}))
        log = process.communicate(timeout=HANG_SECONDS)[1]
    assert b"config.json changed while this command was using it" in log
    assert not (tmp_path / "t.safetensors").exists()


def test_shards_take_no_descriptors(binary, tmp_path):
    write_checkpoint(small_model.CONFIG | {"num_hidden_layers": 12}, tmp_path, shards=100)
    assert len(list(tmp_path.glob("*.safetensors"))) > 64
    subprocess.run(
        [binary, "run", tmp_path, "--ids", "1", "-n", "3", "--devices", "cpu"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)),
        timeout=HANG_SECONDS,
        check=True,
    )
