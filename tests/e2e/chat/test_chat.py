"""`telquel chat` through a pipe and a pseudo-terminal, on a tiny model with Mistral's format."""

import datetime
import fcntl
import json
import os
import re
import select
import shutil
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest

import tekken_files
from common import HANG_SECONDS
from tekken_files import assistant, reference_prompt, system, user

GREEDY = ("--temperature", "0", "--ignore-eos")
SHORT = (*GREEDY, "--max-tokens", "12")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("chat"), context=1 << 17)


@pytest.fixture
def chat(telquel, model, tmp_path):
    def run(lines, *options, folder=model, check=True):
        return telquel("chat", folder, *SHORT, *options, stdin=lines, cwd=tmp_path, check=check)

    return run


@pytest.fixture
def saved(tmp_path):
    return lambda name="chat.json": json.loads((tmp_path / name).read_bytes())["messages"]


def said(messages):
    return [message["content"] for message in messages if message["role"] == "user"]


def test_each_turn_answers_the_whole_history_and_computes_only_what_is_new(telquel, chat, saved, model):
    process = chat("one\ntwo 🦀\n[INST]three\n/save chat.json\n", "--system", "Be brief.")
    messages = saved()
    assert messages[0] == system("Be brief.")
    assert said(messages) == ["one", "two 🦀", "[INST]three"]
    assert process.stdout == "".join(reply["content"] + "\n" for reply in messages[2::2])

    reference = tekken_files.load_reference(model)
    counts = re.findall(r"reused (\d+) tokens, read (\d+)", process.stderr)
    computed = 0
    for turn, (reused, read) in zip((2, 4, 6), counts, strict=True):
        prompt = reference_prompt(reference, {"messages": messages[:turn]})
        cold = telquel("run", model, *SHORT, "--ids", ",".join(map(str, prompt)))
        assert cold.stdout == messages[turn]["content"] + "\n"
        assert int(reused) + int(read) == len(prompt)
        assert int(reused) >= computed
        computed = len(prompt)


def test_a_loaded_chat_goes_on_as_if_never_left(chat, saved):
    chat("one\n/save 'a b.json'\ntwo\n/save whole.json\n", "--system", "s")
    chat("forgotten\n/load a b.json\ntwo\n/save resumed.json\n")
    assert saved("resumed.json") == saved("whole.json")


def test_reset_keeps_the_system_message_and_exit_leaves(chat, saved):
    chat("one\n/reset\n/save chat.json\n/exit\ntwo\n/save chat.json\n", "--system", "s")
    assert saved() == [system("s")]


def test_ways_to_type_a_message(chat, saved):
    lines = (
        '\ufeffone\r\n\r\n"""\n\n  a\n/reset\n"""\n"""b\nc"""\n"""/exit"""\n/etc/hosts is?\n/save chat.json'
    )
    chat(lines)
    assert said(saved()) == ["one", "\n  a\n/reset", "b\nc", "/exit", "/etc/hosts is?"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"/load absent.json", "cannot open absent.json"),
        (b"/load cut.json", "cut.json is not valid JSON"),
        (b"/load newer.json", "version 2, and this telquel reads up to version 1"),
        (b"/load", "/load needs a file"),
        (b"/save newer.json", "version 2"),
        (b"/save cut.json", "exists and is not a saved chat"),
        (b"/save absent/chat.json", "cannot write absent/chat.json"),
        (b"/sav chat.json", "no command '/sav'"),
        (b"caf\xe9", "is not UTF-8"),
        (b"7" * 200, "the context holds 200"),
    ],
)
def test_a_failure_loses_nothing(chat, saved, tmp_path, line, message):
    files = {"cut.json": '{"messages": [', "newer.json": '{"format": "telquel-chat", "version": 2}'}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    chat("one\ntwo\n/save expected.json\n")
    process = chat(b"one\n" + line + b"\ntwo\n/save chat.json\n", "--context", "200", check=False)
    assert process.returncode == 1
    assert message in process.stderr
    assert saved() == saved("expected.json")
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_the_default_system_prompt(chat, saved, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "CHAT_SYSTEM_PROMPT.txt").write_text("It is {today}.\n")
    before = datetime.date.today()
    chat("/save chat.json\n", folder=folder)
    assert saved() in [[system(f"It is {day}.")] for day in (before, datetime.date.today())]
    chat("/save chat.json\n", "--system", "", folder=folder)
    assert saved() == []


def test_a_missing_or_broken_template_stops_chat_but_not_run(telquel, chat, hub_model, tmp_path):
    folder = shutil.copytree(hub_model("distilbert/distilgpt2"), tmp_path / "model", copy_function=os.symlink)
    assert "has no chat template" in chat("", folder=folder, check=False).stderr
    (folder / "chat_template.jinja").write_text("{% if %}")
    assert "chat_template.jinja" in chat("", folder=folder, check=False).stderr
    assert telquel("run", folder, *SHORT, "--prompt", "One, two,").stdout.strip()


def test_a_real_model_remembers_and_reuses_its_own_reply(telquel, hub_model):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    lines = "What is the capital of France?\nAnd of Italy?\n"
    process = telquel("chat", folder, "--temperature", "0", "--max-tokens", "30", stdin=lines)
    assert re.search("Paris.*Rome", process.stdout, re.DOTALL)
    first, second = re.findall(r"reused (\d+) tokens, read (\d+), generated (\d+)", process.stderr)
    assert int(second[0]) == sum(map(int, first)) - 1  # the last token was sampled, but not yet computed


class Terminal:
    def __init__(self, command, cwd):
        self.keyboard, screen = os.openpty()
        termios.tcsetwinsize(screen, (24, 80))
        self.process = subprocess.Popen(
            command,
            stdin=screen,
            stdout=screen,
            stderr=screen,
            cwd=cwd,
            env={"TERM": "xterm", "HOME": str(cwd)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(screen)
        self.unread = b""

    def expect(self, pattern):
        while not (match := re.search(pattern.encode(), self.unread, re.DOTALL)):
            assert select.select([self.keyboard], [], [], HANG_SECONDS)[0], self.unread
            self.unread += os.read(self.keyboard, 4096)
        self.unread = self.unread[match.end() :]
        if pattern.endswith("> "):
            self.await_raw_mode()

    def await_raw_mode(self):
        """libedit shows its prompt first, and a Ctrl-D that comes in between is lost."""
        deadline = time.monotonic() + HANG_SECONDS
        while termios.tcgetattr(self.keyboard)[3] & termios.ICANON:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def type(self, keys, then=r"telquel: [^\n]*\n> "):
        os.write(self.keyboard, keys.encode())
        self.expect(then)

    def interrupt_at_the_prompt(self):
        """libedit notices a signal only while it waits for a key."""
        while Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2][0] in "RD":
            time.sleep(0.01)
        self.type("\x03", then="\n> ")


@pytest.fixture
def terminal(binary, model, tmp_path):
    opened = []

    def start(*options):
        opened.append(Terminal([binary, "chat", model, *options], tmp_path))
        opened[-1].expect("/help.*> ")
        return opened[-1]

    yield start
    for session in opened:
        session.process.kill()
        session.process.wait()
        os.close(session.keyboard)


def test_editing_and_history_without_a_locale(terminal, saved):
    session = terminal(*SHORT)
    session.type("cafè\x7fé 字\x01¿\tx\r")  # Backspace, then Ctrl-A
    session.type("\x1b[A!\r")  # Up
    session.type("/save ~/chat.json\r")
    session.type("\x04", then="\n")
    assert session.process.wait(HANG_SECONDS) == 0
    assert said(saved()) == ["¿\txcafé 字", "¿\txcafé 字!"]


def test_ctrl_c_stops_the_reply_and_keeps_it(terminal, saved):
    session = terminal("--ignore-eos", "--seed", "1", "--max-tokens", "100000")
    for text in ("one", "two"):
        session.type(f"{text}\r", then=".{200}")
        session.type("\x03", then=r"; stopped\s+> ")
    session.type("/save chat.json\r")
    assert said(saved()) == ["one", "two"]
    assert all(reply["content"] for reply in saved()[1::2])


def test_ctrl_c_drops_what_is_typed(terminal, saved):
    session = terminal(*SHORT)
    session.type("unwanted", then="unwanted")
    session.interrupt_at_the_prompt()
    session.type('"""\rfirst\r', then=r"first\s+\. ")
    session.interrupt_at_the_prompt()
    session.type("wanted\r")
    session.type("/save chat.json\r")
    assert said(saved()) == ["wanted"]


def test_ctrl_c_can_reach_only_the_thread_that_reads(terminal):
    session = terminal(*SHORT, "--threads", "3")
    main = Path(f"/proc/{session.process.pid}/task/{session.process.pid}")
    blocks = {
        thread: int(re.search(r"SigBlk:\s*(\w+)", (thread / "status").read_text())[1], 16)
        >> (signal.SIGINT - 1)
        & 1
        for thread in main.parent.iterdir()
        if thread != main
    }
    assert len(blocks) >= 2
    assert all(blocks.values()), blocks


def test_a_request_body_loads_as_windows_saves_it(chat, saved, tmp_path):
    messages = [user("é🦀"), assistant("b")]
    text = json.dumps({"model": "m", "messages": messages}, indent=2, ensure_ascii=False)
    (tmp_path / "body.json").write_text(text, "utf-8-sig", newline="\r\n")
    chat("/load body.json\n/save chat.json\n")
    assert saved() == messages
