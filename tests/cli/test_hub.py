"""Hub names, against a mock hub, with huggingface_hub as the reference for the cache."""

import functools
import io
import json
import os
import resource
import shutil
import struct
import subprocess
import threading

import huggingface_hub
import pytest
import safetensors.torch
import torch
from tokenizers import Tokenizer

import hub_user
from common import HANG_SECONDS
from hub_user import NAME, TOKEN, UNNEEDED, WEIGHTS, User, listed

files, sharded_files, hub, user = hub_user.files, hub_user.sharded_files, hub_user.hub, hub_user.user


# Which files are fetched


def test_run_fetches_what_it_needs_and_no_more(user, hub, files):
    user.run()
    assert user.snapshot() == files
    assert hub.files_asked_for() == set(files)


def test_tokenize_fetches_no_weights(user, hub, files):
    ids = Tokenizer.from_str(files["tokenizer.json"].decode()).encode("héllo").ids
    result = user.call("tokenize", NAME, "--text", "héllo")
    assert hub.files_asked_for() == set(files) - {WEIGHTS}
    assert result.stdout.strip() == ",".join(map(str, ids))


def test_a_template_for_tools_is_fetched_and_used(user, hub, files):
    templates = {"chat_template.jinja": b"usual", "additional_chat_templates/tool_use.jinja": b"for tools"}
    hub.publish(NAME, files | templates)
    body = {"messages": [{"role": "user", "content": "a"}], "tools": [{"function": {"name": "f"}}]}
    (user.home / "body.json").write_text(json.dumps(body))
    for offline in ("0", "1"):
        result = user.call(
            "tokenize", NAME, "--messages", "body.json", "--print-prompt", HF_HUB_OFFLINE=offline
        )
        assert result.stdout == "for tools"


def test_a_shipped_encoder_is_fetched_without_its_tests_even_into_an_older_cache(user, hub, files):
    encoder = {"encoding/encoding_tiny.py": b"A = 'a'"}
    others = ("encoding/test_encoding_tiny.py", "encoding/tests/test_input_1.json", "inference/model.py")
    hub.publish(NAME, files | encoder | dict.fromkeys(others, b"unneeded"))
    user.python_download(hub, allow_patterns=list(files))
    user.run()
    assert user.snapshot() == files | encoder


def test_only_the_shards_in_the_index_are_fetched(user, hub, sharded_files):
    others = {
        "model-00009-of-00009.safetensors": b"stale",
        "consolidated.safetensors": b"twin",
        "params.json": b"{}",
    }
    hub.publish(NAME, sharded_files | others)
    user.run()
    assert user.snapshot() == sharded_files
    assert hub.files_asked_for() == set(sharded_files)


@pytest.mark.parametrize("shards", [1, 2])
def test_pytorch_weights_are_fetched_when_there_are_no_others(user, hub, files, shards):
    expected = user.run().stdout
    state = safetensors.torch.load(files[WEIGHTS])
    names = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-{i}.bin" for i in range(shards)]
    weight_map = {tensor: names[i % shards] for i, tensor in enumerate(state)}
    pickled = {name: data for name, data in files.items() if name != WEIGHTS}
    for name in names:
        torch.save({key: state[key] for key in state if weight_map[key] == name}, written := io.BytesIO())
        pickled[name] = written.getvalue()
    if shards > 1:
        pickled["pytorch_model.bin.index.json"] = json.dumps({"weight_map": weight_map}).encode()
    hub.publish("acme/old", pickled | {"training_args.bin": b"unneeded"})
    assert "gpt2" in user.call("inspect", "acme/old").stdout
    assert user.snapshot(repository=user.cache / "models--acme--old") == pickled
    assert user.run("acme/old", HF_HUB_OFFLINE=1).stdout == expected


def test_a_repository_without_usable_weights_is_refused_before_any_download(user, hub, files):
    hub.publish(NAME, {"config.json": files["config.json"], "model.onnx": b"graph"})
    error = user.error()
    assert "no model.safetensors" in error
    assert "model.onnx" in error
    assert not hub.files_asked_for()


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7"])
def test_a_revision_is_fetched_and_recorded(user, hub, sharded_files, revision):
    hub.publish(NAME, sharded_files, revision)
    user.run(f"{NAME}@{revision}")
    assert user.snapshot(revision) == sharded_files


def test_a_commit_needs_no_request_once_cached(user, hub):
    name = f"{NAME}@{hub.refs[NAME, 'main']}"
    user.run(name)
    hub.requests.clear()
    user.run(name)
    assert not hub.requests
    assert not (user.repository / "refs").exists()


def test_a_bare_name_follows_the_hubs_redirect_with_its_token(user, hub, files):
    def rename(exchange):
        if NAME in exchange.path:
            hub.serve(exchange)
        else:
            exchange.reply(307, b"moved", {"Location": exchange.path.replace("/tiny/", f"/{NAME}/")})

    hub.on_request = rename
    user.run("tiny", HF_TOKEN=TOKEN)
    assert user.snapshot(repository=user.cache / "models--tiny") == files
    assert {request.headers.get("authorization") for request in hub.requests} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    "path",
    ["./tiny", "/no/tiny", "../tiny", "~/tiny", "a/b/c", "tiny/", "model.safetensors", "tmp/tiny", "a b"],
)
def test_a_mistyped_path_makes_no_request(user, hub, path):
    assert f"'{path}': no such file or folder" in user.error(path)
    assert not hub.requests


def test_a_folder_named_after_the_owner_is_passed_by_naming_the_branch(user, files):
    (user.home / "acme").mkdir()
    assert f"write {NAME}@main" in user.error()
    user.run(f"{NAME}@main")
    assert user.snapshot() == files


# Headers alone


def with_padded_header(data, padding):
    (length,) = struct.unpack_from("<Q", data)
    return struct.pack("<Q", length + padding) + b"{" + b" " * padding + data[9:]


@pytest.mark.parametrize("padding", [0, 100_000])
def test_inspect_reads_headers_and_leaves_no_weights_behind(user, hub, files, padding):
    weights = with_padded_header(files[WEIGHTS], padding)
    hub.publish(NAME, files | {WEIGHTS: weights})
    result = user.call("inspect", NAME)
    header_size = 8 + struct.unpack_from("<Q", weights)[0]
    assert sum(request.bytes_sent for request in hub.requests_for(WEIGHTS)) == max(header_size, 65536)
    assert set(user.snapshot()) == set(files) - {WEIGHTS}
    assert len(list((user.repository / "blobs").iterdir())) == len(files) - 1
    assert not list((user.home / "tmp").iterdir())
    assert "gpt2" in result.stdout


def test_inspect_joins_cached_shards_with_remote_headers(user, hub, sharded_files):
    first, *others = sorted(name for name in sharded_files if name.endswith(".safetensors"))
    hub.publish(NAME, sharded_files)
    user.python_download(hub, allow_patterns=[first, "*.json"])
    hub.requests.clear()
    user.call("inspect", NAME)
    assert hub.files_asked_for() == set(others)


def test_inspect_takes_more_shards_than_the_usual_limit_on_open_files(binary, user, hub, tmp_path):
    hub.publish(NAME, hub_user.make_files(tmp_path / "many", shards=20))
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    few = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (16, hard))
    process = user.start(binary, "inspect", NAME, stdout=subprocess.DEVNULL, preexec_fn=few)
    log = process.communicate()[1]
    assert process.returncode == 0, log


@pytest.mark.parametrize(
    "flags", [("--dump-layer", 99, "--dump-layer-path", "layer"), ("--taps", "trace", "--tap", "nothing")]
)
def test_a_tap_that_is_not_there_is_refused_before_the_download(user, files, flags):
    assert user.call("run", NAME, *hub_user.RUN, *flags, check=False).returncode == 1
    assert set(user.snapshot()) == set(files) - {WEIGHTS}


def test_a_killed_inspect_leaves_nothing_that_passes_for_weights(binary, user, hub, sharded_files):
    *_, last = sorted(name for name in sharded_files if name.endswith(".safetensors"))
    hub.publish(NAME, sharded_files)
    asked = threading.Event()
    hub.on_file[last] = lambda *_: (asked.set(), hub.closing.wait())
    with user.start(binary, "inspect", NAME) as process:
        assert asked.wait(HANG_SECONDS)
        process.kill()
    left = list(user.home.glob("tmp/*/*.safetensors"))
    assert len(left) == 2
    assert all(path.is_symlink() and path.readlink().is_relative_to("/proc/self") for path in left)


# The cache


def test_a_cached_model_makes_no_request(user, hub):
    first = user.run().stdout
    hub.requests.clear()
    assert user.run().stdout == first
    user.call("inspect", NAME)
    user.call("tokenize", NAME, "--text", "a")
    assert not hub.requests


def test_naming_the_branch_updates_and_a_failed_update_keeps_the_old_model(user, hub, files, sharded_files):
    user.run()
    hub.publish(NAME, sharded_files)
    hub.on_file["model-00003-of-00003.safetensors"] = lambda exchange, _: exchange.reply(403)
    assert "using the cached copy" in user.run(f"{NAME}@main").stderr
    assert user.snapshot() == files
    hub.on_file.clear()
    hub.requests.clear()
    user.run(f"{NAME}@main")
    assert user.snapshot() == sharded_files
    assert len(hub.files_asked_for()) == 1


def test_updating_the_tokenizer_alone_does_not_hide_a_whole_model(user, hub, files, sharded_files):
    user.run()
    hub.publish(NAME, sharded_files)
    user.call("tokenize", f"{NAME}@main", "--text", "a")
    assert user.snapshot() == files
    user.run(HF_HUB_OFFLINE="1")


def test_the_cache_serves_when_the_hub_is_down(user, hub):
    first = user.run().stdout
    hub.requests.clear()
    hub.on_request = lambda exchange: exchange.reply(503)
    result = user.run(f"{NAME}@main")
    assert result.stdout == first
    assert "using the cached copy" in result.stderr
    assert len(hub.requests) == 1


def test_offline_uses_the_cache_or_says_why_not(user, hub):
    user.call("tokenize", NAME, "--text", "a")
    hub.requests.clear()
    assert "unset HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert not hub.requests
    first = user.run().stdout
    hub.requests.clear()
    assert user.run(f"{NAME}@main", HF_HUB_OFFLINE="true").stdout == first
    assert not hub.requests


def test_offline_warns_of_an_optional_file_that_is_missing(user, hub):
    user.python_download(hub, ignore_patterns=["generation_config.json"])
    assert "lacks generation_config.json" in user.run(HF_HUB_OFFLINE="1").stderr


def test_python_reads_what_we_wrote(user, hub, files):
    user.run()
    hub.requests.clear()
    folder = user.python_download(hub, allow_patterns=list(files), local_files_only=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files
    report = huggingface_hub.scan_cache_dir(user.cache)
    assert not report.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in report.repos] == [
        (NAME, len(files), {"main"})
    ]
    user.python_download(hub)
    assert hub.files_asked_for() <= set(UNNEEDED)


def test_the_layout_is_the_one_python_writes(telquel, tmp_path, user, hub, files):
    def layout(cache):
        def content(path):
            if path.is_symlink():
                return path.readlink()
            return json.loads(path.read_text()) if path.parent.name == "trees" else path.read_bytes()

        return {
            path.relative_to(cache): content(path) for path in cache.glob("models--*/**/*") if path.is_file()
        }

    python_user = User(telquel, tmp_path / "python", hub.url)
    python_user.python_download(hub, allow_patterns=list(files))
    user.run()
    assert layout(user.cache) == layout(python_user.cache)
    locks = [
        {path.relative_to(one.cache) for path in one.cache.glob(".locks/*/*")} for one in (user, python_user)
    ]
    assert locks[0] == locks[1]


@pytest.mark.parametrize("has_listing", [True, False])
def test_we_read_what_python_wrote(user, hub, files, has_listing):
    user.python_download(hub, allow_patterns=list(files))
    if not has_listing:
        shutil.rmtree(user.repository / "trees")
    hub.requests.clear()
    user.run(HF_HUB_OFFLINE="1")
    user.run()
    assert not hub.files_asked_for()
    assert bool(hub.requests) != has_listing


def test_truncated_weights_are_fetched_again_and_an_edited_config_is_kept(user, files):
    user.run()
    os.truncate(user.blob(files), 1000)
    edited = files["config.json"] + b"\n\n"
    next(user.repository.glob("snapshots/*/config.json")).write_bytes(edited)
    user.run()
    assert user.snapshot() == files | {"config.json": edited}


@pytest.mark.parametrize("damaged", ["refs/main", "trees/*.json"])
def test_damaged_bookkeeping_is_rebuilt(user, hub, damaged):
    user.run()
    path = next(user.repository.glob(damaged))
    original = path.read_bytes()
    path.write_text("../../..")
    hub.requests.clear()
    user.run()
    assert path.read_bytes() == original
    assert not hub.files_asked_for()


def test_a_cache_that_cannot_be_written_names_the_way_out(user):
    (user.home / "file").touch()
    assert "set HF_HUB_CACHE" in user.error(HF_HUB_CACHE=user.home / "file/hub")


def test_a_model_larger_than_the_disk_is_refused_before_it_starts(user, hub):
    listed(hub, WEIGHTS)["size"] = 2**43
    assert shutil.disk_usage(user.home).free < 2**43
    assert "the download needs 8.8 TB" in user.error()
    assert not hub.requests_for(WEIGHTS)


# The real hub


def test_real_files_equal_pythons(telquel, hub_model, tmp_path):
    name = "distilbert/distilgpt2"
    reference = hub_model(name, ["*.json"])
    assert "gpt2" in telquel("inspect", name, env={"HF_HUB_CACHE": tmp_path}).stdout
    snapshot = tmp_path / "models--distilbert--distilgpt2/snapshots" / reference.name
    for file in ("config.json", "tokenizer.json"):
        assert (snapshot / file).readlink() == (reference / file).readlink()
        assert (snapshot / file).read_bytes() == (reference / file).read_bytes()
    assert not (snapshot / WEIGHTS).exists()
