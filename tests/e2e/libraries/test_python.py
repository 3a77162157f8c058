"""The Python package, on a tiny model with Mistral's format, against transformers and mistral-common."""

import json
import logging
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import tekken_files
import telquel
from common import HANG_SECONDS, ROOT
from mock_hub import MockHub
from tekken_files import VOCABULARY, reference_prompt, system, user

FIRST_BYTE = 1000  # Tekken's id of byte 0
TEXT = "The crab 🦀 walks sideways, and the café is closed."
GREEDY = {"temperature": 0, "ignore_eos": True, "max_tokens": 12}
PARAMETERS = {
    "type": "object",
    "properties": {"unit": {"enum": ["C", "F"]}},
    "required": ["unit"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS, "strict": True}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("python"), context=1 << 17)


@pytest.fixture(scope="module")
def model(folder):
    return telquel.Model(folder, context=1024)


@pytest.fixture(scope="module")
def network(folder):
    return AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


@pytest.fixture(scope="module")
def mistral(folder):
    return tekken_files.load_reference(folder)


@pytest.fixture(scope="module")
def tekken(mistral):
    return mistral.instruct_tokenizer.tokenizer


@pytest.fixture(scope="module")
def ids(tekken):
    return tekken.encode(TEXT, bos=True, eos=False)


@pytest.fixture
def script(folder):
    """Starts a program in which FOLDER is the model's, and `finish` waits for it."""
    started = []

    def start(code, **env):
        head = f"import os, signal, sys, threading, time, telquel\nFOLDER = {str(folder)!r}\n"
        env = os.environ | {"PYTHONPATH": str(Path(telquel.__file__).parents[1])} | env
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell's background job inherits an ignored SIGINT.
        head += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        started.append(
            subprocess.Popen([sys.executable, "-c", head + textwrap.dedent(code)], env=env, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()


def finish(process):
    stdout, stderr = process.communicate(timeout=HANG_SECONDS)
    return process.returncode, stdout, stderr


def logprobs_of(network, ids):
    return network(torch.tensor([ids])).logits[0].log_softmax(-1).numpy()


def greedy(network, prompt):
    ids = list(prompt)
    for _ in range(GREEDY["max_tokens"]):
        ids.append(int(logprobs_of(network, ids)[-1].argmax()))
    return ids[len(prompt) :]


def test_the_models_generation_settings_apply(folder, network, ids):
    prompt = torch.tensor([ids])
    plain = network.generate(prompt, max_new_tokens=1)[0, -1].item()
    settings = {"suppress_tokens": [plain], "no_repeat_ngram_size": 1, "max_new_tokens": 7}
    expected = network.generate(prompt, **settings)[0, len(ids) :].tolist()
    assert list(telquel.Model(folder, context=1024, overrides=settings).generate(ids).ids) == expected


def test_the_tokenizer_is_mistrals(model, mistral, tekken, ids):
    tokenizer = model.tokenizer
    assert tokenizer.encode(TEXT) == ids
    assert tokenizer.encode("a\0b", add_special=False) == tekken.encode("a\0b", bos=False, eos=False)
    assert tokenizer.decode(np.array(ids)) == TEXT
    assert tokenizer.decode(ids, keep_special=True) == "<s>" + TEXT
    assert tokenizer.decode([FIRST_BYTE + 0xFF, FIRST_BYTE]) == "\ufffd\0"
    assert tokenizer.token_bytes(FIRST_BYTE + 0xFF) == b"\xff"
    body = {"messages": [system("Be brief."), user("[INST] é")], "tools": [TOOL]}
    assert tokenizer.encode_chat(**body) == reference_prompt(mistral, body)
    assert (model.context, model.vocabulary, model.layers) == (1024, VOCABULARY, 3)


def test_logits_and_scores_are_transformers(model, network, ids):
    logits = model.logits(TEXT)
    assert (logits.dtype, logits.flags.writeable) == (np.float32, True)
    np.testing.assert_allclose(logits, network(torch.tensor([ids])).logits[0], atol=1e-4)
    expected = logprobs_of(network, ids)[np.arange(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(model.score(torch.tensor(ids)), expected, atol=1e-4)
    np.testing.assert_allclose(model.score(ids[:5], ids[5:]), expected[4:], atol=1e-4)
    assert model.score(ids[:1]).shape == model.score(TEXT, "").shape == (0,)


def test_a_token_that_spans_the_join_is_scored(model, network, tekken):
    whole = tekken.encode("in the", bos=True, eos=False)
    assert tekken.decode(whole[-1:]) == " the"
    expected = [logprobs_of(network, whole)[-2, whole[-1]]]
    for cut in (2, 3, 5):
        np.testing.assert_allclose(model.score("in the"[:cut], "in the"[cut:]), expected, atol=1e-4)


def test_taps_are_transformers_activations(model, network, ids):
    states = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
    taps = model.taps(TEXT, ["model.layers.#", "model.norm"])
    assert list(taps) == ["model.layers.0", "model.layers.1", "model.layers.2", "model.norm"]
    for name, state in (("model.layers.0", 1), ("model.layers.1", 2), ("model.norm", 3)):
        np.testing.assert_allclose(taps[name], states[state][0], atol=1e-4)
    everything = model.taps(ids)
    np.testing.assert_allclose(everything["model.embed_tokens"], states[0][0])
    assert {len(values) for values in everything.values()} == {len(ids)}


def test_generate_and_stream_continue_as_transformers_does(model, network, ids):
    reply = model.generate(TEXT, **GREEDY, logprobs=3)
    assert (reply.ids, reply.finish_reason) == (greedy(network, ids), "max_tokens")
    for token, row in zip(reply.tokens, logprobs_of(network, ids + reply.ids)[len(ids) - 1 :], strict=False):
        assert list(token.top_logprobs) == list(np.argsort(-row)[:3])
        assert token.logprob == pytest.approx(row[token.id], abs=1e-4)
    stream = model.stream(ids, **GREEDY, logprobs=3)
    assert list(stream) == reply.tokens
    assert stream.result() == reply
    assert str(reply) == "".join(map(str, reply.tokens))


def test_options_reach_the_sampler(model, network, ids):
    best, second = np.argsort(-logprobs_of(network, ids)[-1])[:2]
    assert model.generate(ids, temperature=0, max_tokens=np.int64(1), logit_bias={best: -math.inf}).ids == [
        second
    ]
    only_a = {"logit_bias": {FIRST_BYTE + ord("a"): 100}, "max_tokens": 5}
    assert model.generate(ids, **only_a, stop=None).text == "aaaaa"
    stopped = model.generate(ids, **only_a, stop="aa")
    assert (stopped.text, stopped.finish_reason) == ("", "stop_string")
    assert model.generate(ids, logit_bias={2: 100}).finish_reason == "end_of_text"
    sampled = [
        model.generate(ids, temperature=1.0, seed=seed, max_tokens=9).ids for seed in (2**64 - 1, 1, 1)
    ]
    assert sampled[0] != sampled[1] == sampled[2]
    assert json.loads(model.generate(ids, json_schema=PARAMETERS).text)["unit"] in ("C", "F")


def test_chat_answers_the_formats_prompt(model, network, mistral):
    expected = greedy(network, reference_prompt(mistral, {"messages": [user(TEXT)]}))
    reply = model.chat(TEXT, **GREEDY)
    assert reply.ids == expected
    assert (reply.message["role"], reply.message["content"]) == ("assistant", reply.text)
    with model.chat([user(TEXT)], stream=True, **GREEDY) as stream:
        assert "".join(token.text for token in stream) == reply.text


def test_chat_gives_tool_calls_that_can_be_answered(model):
    messages = [user("Is it warm?")]
    reply = model.chat(messages, tools=[TOOL], tool_choice="weather", temperature=0)
    (call,) = reply.message["tool_calls"]
    assert (reply.text, call["function"]["name"]) == ("", "weather")
    assert json.loads(call["function"]["arguments"])["unit"] in ("C", "F")
    messages += [reply.message, tekken_files.result(call["id"], "21")]
    assert "tool_calls" not in model.chat(messages, tools=[TOOL], tool_choice="none", **GREEDY).message


def test_threads_get_what_each_would_get_alone(model, ids):
    def work(seed):
        prompt = ids[: 3 + seed]
        text = model.generate(prompt, temperature=1, seed=seed, max_tokens=40).text
        return (
            text,
            model.logits(prompt).tobytes(),
            model.taps(prompt, f"model.layers.{seed % 2}").popitem()[1].tobytes(),
        )

    with ThreadPoolExecutor(12) as pool:  # more than the model's `parallel`
        assert list(pool.map(work, range(12))) == [work(seed) for seed in range(12)]


def test_a_closed_stream_keeps_what_it_had(folder):
    stream = telquel.Model(folder).stream(TEXT, **GREEDY)  # outlives its model
    first = next(stream)
    stream.close()
    assert list(stream) == []
    assert (stream.result().tokens, stream.result().finish_reason) == ([first], "cancelled")


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (
            lambda m: m.generate("a", max_new_tokens=1),
            ValueError,
            "'max_new_tokens' is not an option.*max_tokens",
        ),
        (lambda m: m.generate("a", temperature=math.nan), ValueError, "temperature must be a finite number"),
        (
            lambda m: m.generate("a", top_p=2),
            telquel.InvalidArgumentError,
            "top_p must be a number from 0 to 1",
        ),
        (lambda m: m.generate("a", max_tokens=1.5), ValueError, "max_tokens must be a whole number"),
        (lambda m: m.generate("a", seed=-1), ValueError, "seed must be"),
        (lambda m: m.generate("a", stop=[""]), ValueError, r"stop\[0\] must not be empty"),
        (lambda m: m.generate("a", logit_bias={VOCABULARY: 1}), ValueError, "3000"),
        (lambda m: m.generate("a\udc80"), ValueError, r"lone surrogate.*'a\\udc80'"),
        (lambda m: m.chat("a\ud800"), ValueError, "lone surrogate"),
        (lambda m: m.chat([{"role": "user"}]), ValueError, r"messages\[0\].content is missing"),
        (lambda m: m.chat([{"role": "judge", "content": ""}]), telquel.UnsupportedError, "judge"),
        (lambda m: m.chat("a", tools=[TOOL], tool_choice="other"), ValueError, "other"),
        (lambda m: m.generate(b"abc"), TypeError, "token ids"),
        (lambda m: m.generate(["a", "b"]), TypeError, "token ids"),
        (lambda m: m.logits([1.0]), TypeError, "token ids"),
        (lambda m: m.logits([2**32 + 1]), ValueError, "out of range"),
        (lambda m: m.logits([]), ValueError, "empty"),
        (lambda m: m.score([], [1, 2]), ValueError, "before the continuation"),
        (lambda m: m.tokenizer.decode([VOCABULARY]), ValueError, "out of range"),
        (lambda m: m.score([1] * 1025), telquel.ContextOverflowError, "1025 tokens"),
        (lambda m: m.taps("a", "absent"), ValueError, "no activation is named 'absent'"),
        (lambda _: telquel.Model(b"./absent/\xff"), FileNotFoundError, "absent"),
        (lambda _: telquel.Model("/\0"), ValueError, "zero byte"),
        (lambda _: telquel.Model("./absent/model", precision="f8"), ValueError, "auto, f32 or int8"),
    ],
)
def test_bad_input_is_named(model, action, error, words):
    with pytest.raises(error, match=words) as raised:
        action(model)
    assert isinstance(raised.value, telquel.Error | TypeError)


def test_the_stubs_name_what_the_extension_has():
    stub = (ROOT / "python/telquel/_core.pyi").read_text()
    declared = set()
    for name, body in re.findall(r"^(?:class|def) (\w+)(.*(?:\n .*)*)", stub, re.MULTILINE):
        declared |= {(name,), *((name, method) for method in re.findall(r"def (\w+)", body))}
    from telquel import _core

    def public(owner):
        return [name for name in dir(owner) if not name.startswith("_")]

    members = {(name, member) for name in public(_core) for member in public(getattr(_core, name))}
    assert declared == {(name,) for name in public(_core)} | members


def test_paths_are_any_bytes_and_survive_a_change_of_folder(folder, tmp_path, monkeypatch, caplog):
    name = os.fsdecode(b"mod\xe9le")
    shutil.copytree(folder, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    with caplog.at_level(logging.WARNING, "telquel"):
        model = telquel.Model(
            Path(name), tokenizer=name, overrides={"num_hidden_layers": 1, "unread": "x"}, force=True
        )
    assert "'unread' has no effect" in caplog.text
    monkeypatch.chdir("/")
    assert list(model.taps("a", "model.layers.#")) == ["model.layers.0"]


def test_a_damaged_file_is_named(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "cut")
    os.truncate(tmp_path / "cut/model.safetensors", 100_000)
    with pytest.raises(telquel.BadFileError, match=r"model\.safetensors"):
        telquel.Model(tmp_path / "cut")


# The reference back end would take hours over these prompts. With parallel=1, so would whatever came next.
@pytest.mark.parametrize("call", ["generate(long)", "score(long)", "stream(long).__next__()"])
def test_ctrl_c_ends_a_prefill_and_leaves_the_model_usable(script, call):
    process = script(f"""
        model = telquel.Model(FOLDER, devices="reference", parallel=1, batch_size=8)
        long = [5] * 130_000
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.{call}
        except KeyboardInterrupt:
            print(len(model.generate([1], max_tokens=2, ignore_eos=True).ids))
    """)
    assert finish(process) == (0, "2\n", "")


def test_dropping_a_stream_or_closing_it_from_another_thread_cancels_it(script):
    process = script("""
        model = telquel.Model(FOLDER, devices="reference", parallel=1, batch_size=8)
        model.stream([5] * 130_000)
        stream = model.stream([5] * 130_000)
        threading.Timer(0.1, stream.close).start()
        print(stream.result().finish_reason, len(model.logits([1])))
    """)
    assert finish(process) == (0, "cancelled 1\n", "")


def test_python_runs_and_exits_while_threads_compute(script):
    process = script("""
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)  # the streaming threads now ask a finalising interpreter for the GIL

        slow = telquel.Model(FOLDER, devices="reference", batch_size=1 << 16)  # one endless step
        threading.Thread(target=slow.generate, args=([5] * 60_000,), daemon=True).start()
        model = telquel.Model(FOLDER)
        endless = {"max_tokens": 130_000, "ignore_eos": True}
        for _ in range(3):
            threading.Thread(target=list, args=(model.stream("a", **endless),), daemon=True).start()
        live = model.stream("a", **endless)
        next(live)
        time.sleep(0.3)
        sys.modules["slow_exit"] = SlowExit()
        print("done")
    """)
    assert finish(process) == (0, "done\n", "")


def test_a_forked_child_is_refused_the_parents_model_and_opens_its_own(script):
    process = script("""
        import warnings
        warnings.simplefilter("ignore")  # of forking with threads
        model = telquel.Model(FOLDER, threads=2)
        stream = model.stream("a")
        if os.fork() == 0:
            try:
                model.logits([1])
            except telquel.UnsupportedError as error:
                print("fork" in str(error), len(telquel.Model(FOLDER).logits([1])))
            sys.exit()
        print(os.wait()[1], len(model.logits([1])))
    """)
    assert finish(process) == (0, "True 1\n0 1\n", "")


@pytest.fixture
def hub(folder, tmp_path):
    with MockHub() as hub:
        hub.publish("acme/tiny", {path.name: path.read_bytes() for path in folder.iterdir()})
        hub.env = hub.environment(tmp_path)
        yield hub


def test_a_download_reports_its_progress(script, hub, folder):
    process = script(
        """
        seen = {}
        telquel.Model("acme/tiny", progress=lambda file, *sizes: seen.update({file: sizes}))
        print(*seen["model.safetensors"])
    """,
        **hub.env,
    )
    size = (folder / "model.safetensors").stat().st_size
    assert finish(process) == (0, f"{size} {size}\n", "")


def test_ctrl_c_ends_a_download_that_has_stalled(script, hub):
    stalled = threading.Event()
    hub.on_file["model.safetensors"] = lambda *_: (stalled.set(), hub.closing.wait())
    process = script('telquel.Model("acme/tiny")', **hub.env, HF_HUB_DOWNLOAD_TIMEOUT="1000")
    assert stalled.wait(HANG_SECONDS)
    process.send_signal(signal.SIGINT)
    status, _, stderr = finish(process)
    assert (status, stderr.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_a_last_message_of_the_assistant_is_continued(model, mistral):
    turns = [user("a"), tekken_files.assistant("It is")]
    expected = reference_prompt(mistral, {"messages": turns, "continue_final_message": True})
    assert model.tokenizer.encode_chat(turns) == expected
    assert model.tokenizer.encode("<s>[INST]a[/INST]It is", parse_special=True) == expected
    assert model.chat(turns, **GREEDY).ids == model.generate(expected, **GREEDY).ids


def test_a_control_token_can_stop_a_reply_or_be_shown(model):
    inst = {"logit_bias": {3: 100}, "max_tokens": 2}
    assert model.generate("a", **inst, skip_special_tokens=False).text == "[INST][INST]"
    assert [len(model.generate("a", **inst, **stop).ids) for stop in ({}, {"stop_token_ids": [3]})] == [2, 1]
    assert model.chat("a", **inst, stop="[INST]").finish_reason == "stop_string"
