"""Hub names, against a mock hub, with huggingface_hub as the reference for the cache."""

import functools
import io
import json
import os
import resource
import runpy
import shutil
import struct
import subprocess
import threading
from pathlib import Path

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


@pytest.mark.parametrize("command", [("run", *hub_user.RUN), ("inspect",)])
@pytest.mark.parametrize(
    ("keys", "word"),
    [({"model_type": "mamba"}, "mamba"), ({"quantization_config": {"quant_method": "hqq"}}, "hqq")],
)
def test_an_unsupported_model_is_refused_from_its_config_in_one_line(user, hub, files, command, keys, word):
    hub.publish(NAME, files | {"config.json": json.dumps(json.loads(files["config.json"]) | keys).encode()})
    result = user.call(command[0], NAME, *command[1:], check=False)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, word in line) == (1, True)
    assert not hub.requests_for(WEIGHTS)


def test_an_unknown_architecture_can_still_be_inspected_or_renamed(user, hub, files):
    expected = user.run().stdout
    hub.publish("acme/new", files | {"config.json": files["config.json"].replace(b'"gpt2"', b'"mamba"')})
    assert "c_attn" in user.call("inspect", "acme/new", "--force", check=False).stderr
    assert user.call("run", "acme/new", *hub_user.RUN, "--set", "model_type=gpt2").stdout == expected


def test_an_adapter_and_the_quantisers_files_are_fetched_even_into_an_older_cache(user, hub, files):
    names = (
        "adapter_config.json",
        "adapter_model.safetensors",
        "quantization_config.json",
        "quant_config.json",
    )
    added = {name: b"{}" + name.encode() for name in names}
    hub.publish(NAME, files | added | {"adapter_model.bin": b"twin"})
    user.python_download(hub, allow_patterns=list(files))
    assert user.run(check=False).returncode == 1  # since they are read, and none is valid
    assert user.snapshot() == files | added


def test_an_adapter_alone_is_refused_with_its_base_model(user, hub):
    config = json.dumps({"peft_type": "LORA", "base_model_name_or_path": "acme/base"}).encode()
    hub.publish(NAME, {"adapter_config.json": config, "adapter_model.safetensors": b"lora"})
    error = user.error()
    assert "only a LoRA adapter" in error
    assert "'acme/base'" in error
    assert hub.files_asked_for() == {"adapter_config.json"}


def test_another_models_adapter_is_noticed_among_headers_too(user, hub, files):
    config = json.dumps({"peft_type": "LORA", "base_model_name_or_path": "acme/base"}).encode()
    hub.publish(NAME, files | {"adapter_config.json": config, "adapter_model.safetensors": b"lora"})
    assert "may include it already" in user.call("inspect", NAME, check=False).stderr


def test_shards_without_an_index_are_the_same_model(user, hub, sharded_files):
    hub.publish("acme/indexed", sharded_files)
    shards = {name: data for name, data in sharded_files.items() if name != hub_user.INDEX}
    hub.publish(NAME, shards)
    expected = user.run("acme/indexed").stdout
    assert "gpt2" in user.call("inspect", NAME).stdout
    assert user.run().stdout == user.run(HF_HUB_OFFLINE=1).stdout == expected
    assert user.snapshot() == shards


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


def test_a_killed_inspect_leaves_no_weights_behind(binary, user, hub, sharded_files):
    *_, last = sorted(name for name in sharded_files if name.endswith(".safetensors"))
    hub.publish(NAME, sharded_files)
    asked = threading.Event()
    hub.on_file[last] = lambda *_: (asked.set(), hub.closing.wait())
    with user.start(binary, "inspect", NAME) as process:
        assert asked.wait(HANG_SECONDS)
        process.kill()
    assert not list(user.home.glob("**/*.safetensors"))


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


@pytest.mark.parametrize(
    "name",
    [
        "generation_config.json",
        "tokenizer_config.json",
        "quantize_config.json",
        "adapter_config.json",
        "additional_chat_templates/default.jinja",
    ],
)
def test_offline_refuses_a_copy_that_lacks_a_file_which_changes_the_result(user, hub, files, name):
    hub.publish(NAME, {name: b"{}", "chat_template.jinja": b"usual"} | files)
    user.python_download(hub, ignore_patterns=[name])
    assert f"lacks {name}, which changes the result; unset HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE="1")
    assert f"lacks {name}" in user.call("run", NAME, *hub_user.RUN, "--force", HF_HUB_OFFLINE="1").stderr


def test_offline_runs_a_copy_whose_gaps_change_nothing(user, hub, files):
    gaps = {"quantization_config.json": b"{}", "chat_template.jinja": b"the only one"}
    hub.publish(NAME, files | gaps)
    user.python_download(hub, ignore_patterns=list(gaps))
    user.run(HF_HUB_OFFLINE="1")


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
        {path.relative_to(one.cache): path.stat().st_mode for path in one.cache.glob(".locks/*/*")}
        for one in (user, python_user)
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


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_HOME": "$SCRATCH/hf"},
        {"HF_HUB_CACHE": "~/${PROJECT}s/$UNSET.$PROJECT/${/$"},
        {"XDG_CACHE_HOME": "${SCRATCH}", "HF_TOKEN_PATH": "~/$PROJECT"},
    ],
)
def test_paths_in_variables_are_expanded_as_python_does(user, hub, monkeypatch, variables):
    variables = variables | {"SCRATCH": user.home / "scratch", "PROJECT": "p", "UNSET": None}
    for name, value in (user.env | variables).items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, str(value))
    python = runpy.run_path(huggingface_hub.constants.__file__)
    Path(python["HF_TOKEN_PATH"]).parent.mkdir(parents=True, exist_ok=True)
    Path(python["HF_TOKEN_PATH"]).write_text(TOKEN)
    user.run(**variables)
    assert Path(python["HF_HUB_CACHE"], user.repository.name).is_dir()
    assert hub.requests[0].headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(
    "modes",
    [
        {".locks/*/*": 0o444, "*/blobs/*.incomplete": 0o444, "*/trees/*": 0o000},
        {".locks/*/*": 0o000, "*/trees/*": 0o000, "*/trees": 0o555, "*/refs": 0o555, ".locks/*": 0o555},
    ],
)
def test_what_another_user_left_in_a_shared_cache_is_no_obstacle(binary, user, hub, files, modes):
    """The modes give this user as little access as another's files would."""
    user.python_download(hub, allow_patterns=list(files))
    user.blob(files).rename(user.blob(files, ".incomplete"))
    (user.repository / "refs/main").unlink()
    for pattern, mode in modes.items():
        for path in user.cache.glob(pattern):
            path.chmod(mode)
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    process = user.start(*unprivileged, binary, "run", NAME, *hub_user.RUN, stdout=subprocess.DEVNULL)
    log = process.communicate()[1]
    assert process.returncode == 0, log
    assert user.blob(files).read_bytes() == files[WEIGHTS]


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
