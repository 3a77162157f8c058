"""GGUF repositories on a mock hub, with huggingface_hub as the reference for the cache."""

import json

import huggingface_hub
import pytest

import hub_user
from common import ids_of
from gguf_vocabularies import of_bytes, tiny_llama, write
from hub_user import NAME
from mock_hub import MockHub

Q4, Q8, OTHER = "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", "other-IQ4_XS.gguf"
PARTS = [f"BF16/tiny-BF16-0000{part}-of-00002.gguf" for part in (1, 2)]
user = hub_user.user


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The names are only labels: every file has the same bf16 weights."""
    folder = tmp_path_factory.mktemp("repository")
    metadata, tensors = tiny_llama(tmp_path_factory.mktemp("llama"), vocabulary=257)
    metadata |= of_bytes([]) | {"general.description": "A long header. " * 10_000}
    (folder / "BF16").mkdir()
    for name in (Q4, Q8):
        write(folder / name, metadata | {"general.name": name}, tensors=tensors)
    write(folder / "BF16/tiny-BF16.gguf", metadata, tensors=tensors, split_max_tensors=12)
    write(folder / OTHER, metadata, "novel", tensors=tensors)
    found = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.gguf")}
    return found | {"mmproj-Q8_0.gguf": b"projector", "config.json": b"{}", "README.md": b"# Tiny"}


@pytest.fixture
def hub(files):
    with MockHub() as server:
        server.publish(NAME, files)
        yield server


def bytes_sent(hub):
    return sum(request.bytes_sent for request in hub.requests if request.file)


@pytest.mark.parametrize(
    ("name", "fetched"),
    [(f"{NAME}:q8_0", [Q8]), (f"hf.co/{NAME}:BF16", PARTS), (f"huggingface.co/{NAME}:{Q4}", [Q4])],
)
def test_a_tag_fetches_only_its_files_and_then_needs_no_hub(user, hub, files, name, fetched):
    first = user.run(name)
    assert hub.files_asked_for() == set(fetched)
    assert user.snapshot() == {file: files[file] for file in fetched}
    hub.requests.clear()
    assert user.run(name).stdout == user.run(name, HF_HUB_OFFLINE=1).stdout == first.stdout
    assert hub.requests == []
    assert huggingface_hub.try_to_load_from_cache(NAME, fetched[0], cache_dir=user.cache)


def test_without_a_tag_the_default_is_taken_and_named(user, hub):
    user.run(f"{NAME}:Q8_0")
    assert Q8 in user.run(HF_HUB_OFFLINE=1).stderr  # the only one that can be had
    for _ in range(2):
        assert f"using '{Q4}'" in user.run().stderr
    assert hub.files_asked_for() == {Q4, Q8}


def test_other_weights_are_preferred_unless_there_is_a_tag(user, hub, files, tmp_path):
    hub.publish(NAME, files | hub_user.make_files(tmp_path / "gpt2"))
    user.run(f"{NAME}:Q8_0")
    user.run()
    assert {name for name in hub.files_asked_for() if not name.endswith(".json")} == {Q8, hub_user.WEIGHTS}


def test_a_name_with_mtp_is_a_model_and_a_whole_name_always_chooses(user, hub, files):
    names = ["tiny-mtp-q4_k_m.gguf", "mtp-tiny-q4_k_m.gguf"]
    hub.publish(NAME, dict.fromkeys(names, files[Q4]))
    user.run(f"{NAME}:Q4_K_M")
    assert set(user.snapshot()) == {names[0]}
    user.run(f"{NAME}:{names[1]}")
    assert set(user.snapshot()) == set(names)


def test_a_wrong_tag_lists_the_choices(user, hub):
    assert user.error(f"{NAME}:Q5_K_M").endswith("one of: BF16, IQ4_XS, Q4_K_M, Q8_0")
    assert hub.files_asked_for() == set()
    user.run(f"{NAME}:Q8_0")
    assert f"{NAME}:Q4_K_M@main is not" in user.error(f"{NAME}:Q4_K_M", HF_HUB_OFFLINE=1)


def test_a_missing_part_is_named_before_any_download(user, hub, files):
    hub.publish(NAME, {name: data for name, data in files.items() if name != PARTS[1]})
    assert PARTS[1] in user.error(f"{NAME}:BF16")
    assert hub.files_asked_for() == set()


def test_inspect_tokenize_and_a_refusal_read_only_headers(user, hub, files):
    def frugally(outcome):
        assert 0 < bytes_sent(hub) < len(files[Q8]) / 2
        assert user.snapshot() == {}
        hub.requests.clear()
        return outcome

    remote = json.loads(frugally(user.call("inspect", f"{NAME}:BF16", "--json")).stdout)
    assert ids_of(frugally(user.call("tokenize", f"{NAME}:Q8_0", "--text", "abc"))) == [256, ord("c")]
    assert "'novel'" in frugally(user.error(f"{NAME}:IQ4_XS"))
    user.run(f"{NAME}:BF16")
    local = json.loads(user.call("inspect", f"{NAME}:BF16", "--json").stdout)
    assert remote["parameters"] == local["parameters"]


def test_a_file_that_python_downloaded_is_used(user, hub):
    huggingface_hub.hf_hub_download(NAME, Q8, cache_dir=user.cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    user.run(f"{NAME}:Q8_0")
    assert hub.requests == []


def test_a_new_commit_keeps_the_files_that_did_not_change(user, hub, files):
    user.run(f"{NAME}:Q8_0")
    hub.publish(NAME, files | {"README.md": b"# Newer"})
    user.run(f"{NAME}:Q4_K_M")
    assert set(user.snapshot()) == {Q4, Q8}
    user.run(f"{NAME}:Q8_0", HF_HUB_OFFLINE=1)
