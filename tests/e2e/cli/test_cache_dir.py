"""The prefix cache on disk, as the command line, the server and Python offer it."""

import json

import pytest

import tekken_files
import telquel as package
from cache_dirs import PROMPT, assert_run_resumes, entries
from common import ROOT
from serving import COMPLETIONS, serve


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("model"), 1024)


def test_run_resumes_with_the_same_bits(logits_after, model, tmp_path):
    assert (assert_run_resumes(logits_after, model, tmp_path) == logits_after(model, PROMPT).ravel()).all()


def test_instruction_sets_share_no_entry(logits_after, model, isas, tmp_path):
    for isa in isas:
        logits_after(model, PROMPT, "--cache-dir", tmp_path, "--isa", isa)
    assert len(entries(tmp_path)) == 4 * len(isas)


def test_a_text_that_exceeds_the_limit_keeps_its_start(model, tmp_path):
    def names(cache, **options):
        package.Model(model, cache_dir=cache, **options).generate(PROMPT, max_tokens=1)
        return [file.name for file in entries(cache)]

    whole = names(tmp_path / "whole")
    assert len(whole) == 4
    assert (
        names(tmp_path / "cut", cache_dir_bytes=3 * entries(tmp_path / "whole")[0].stat().st_size)
        == whole[:3]
    )


def test_a_restarted_server_resumes_for_the_same_key_and_salt_alone(binary, model, tmp_path):
    def ask(server, key="one", **more):
        body = {"prompt": PROMPT, "max_tokens": 4, "temperature": 0, "logprobs": 2} | more
        reply = json.loads(server.request(COMPLETIONS, body, {"x-api-key": key}).data)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]

    cache = tmp_path / "cache"
    with serve(binary, model, tmp_path, "--cache-dir", cache, "--cache-dir-size", 100) as server:
        cached, expected = ask(server)
        assert cached == 0
        ask(server, "private", cache_prompt=False)
    assert len(entries(cache)) == 4
    with serve(binary, model, tmp_path, "--cache-dir", cache) as server:
        assert ask(server, "two") == ask(server, cache_salt="mine") == (0, expected)
        assert ask(server) == (256, expected)


def test_a_folder_that_others_can_write_is_refused(load_error, model, tmp_path):
    tmp_path.chmod(0o777)
    assert "other users can write to" in load_error(model, "--cache-dir", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_draft_model_has_entries_of_its_own(telquel, model, tmp_path):
    def run(*options):
        ids = ",".join(map(str, PROMPT))
        return telquel("run", model, "--ids", ids, "-n", 8, "--temperature", 0, *options).stdout

    draft = tekken_files.write_model(tmp_path / "draft", 2048)
    cache = tmp_path / "cache"
    expected = run("--cache-dir", cache)
    own = set(entries(cache))
    for _ in range(2):
        assert run("--cache-dir", cache, "--draft", draft, "--speculate", 3) == expected
        assert len(set(entries(cache)) - own) == len(own) == 4


def test_descriptions_from_standard_input_share_no_entry(telquel, model, tmp_path):
    description = (ROOT / "examples/architectures/llama.json").read_text()
    options = ("--ids", ",".join(map(str, PROMPT)), "--prefill-only", "--cache-dir", tmp_path)
    for text, count in ((description, 4), (description, 4), (description.replace("silu", "gelu"), 8)):
        telquel("run", model, *options, "--architecture", "/dev/stdin", stdin=text)
        assert len(entries(tmp_path)) == count
