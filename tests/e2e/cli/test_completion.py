"""The completion scripts, in the shells themselves."""

import os
import re
import select
import subprocess

import pytest

from common import HANG_SECONDS, subcommands

# What is typed before Tab, and the arguments that the line then has.
CASES = {
    "tokeni": "tokenize",
    "--vers": "--version",
    "run --preci": "run --precision",
    "run --precision f": "run --precision f32",
    "run --precision=f": "run --precision=f32",
    "run --speculate o": "run --speculate off",
    "run --ignore-eos my-": "run --ignore-eos my-model.safetensors",
    "run --threads my-": "run --threads my-",
    "tokenize --file my-": "tokenize --file my-model.safetensors",
    "inspect --tempera": "inspect --tempera",
    "completion z": "completion zsh",
}
START = {
    "bash": (["bash", "--norc", "-i"], "source scripts/bash"),
    # As it is installed: found in fpath, and loaded on first use.
    "zsh": (["zsh", "-f", "-i"], "fpath=($PWD/scripts $fpath); autoload compinit; compinit -u -D"),
}


@pytest.fixture(scope="module")
def folder(telquel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    (folder / "my-model.safetensors").touch()
    (folder / "scripts").mkdir()
    for shell, name in (("bash", "bash"), ("zsh", "_telquel"), ("fish", "fish")):
        (folder / "scripts" / name).write_text(telquel("completion", shell).stdout)
    return folder


def environment(folder):
    return {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "xterm"}


def fish_offers(folder, line):
    command = ["fish", "--no-config", "-c", f"source scripts/fish; complete -C 'telquel {line}'"]
    result = subprocess.run(
        command, cwd=folder, env=environment(folder), capture_output=True, text=True, check=True
    )
    assert result.stderr == ""
    return [offer.split("\t")[0] for offer in result.stdout.splitlines()]


@pytest.mark.parametrize("shell", START)
def test_tab_completes_in_a_terminal(shell, folder):
    command, setup = START[shell]
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def enter(line):
        os.write(ours, f"{line}\n".encode())
        shown = b""
        while not (found := re.search(rb"<<(.*)>>[\s\S]*ready\$ ", shown)):
            assert select.select([ours], [], [], HANG_SECONDS)[0], shown
            shown += os.read(ours, 4096)
        return found[1].decode().removesuffix("=")  # zsh adds that to an option with a value

    with subprocess.Popen(
        ["setsid", "--ctty", *command], cwd=folder, env=environment(folder), **streams
    ) as process:
        try:
            enter(f"""{setup}; PS1=rea'dy$ '; telquel() {{ echo "<""<$*>"">"; }}; telquel""")
            assert {typed: enter(f"telquel {typed}\t") for typed in CASES} == CASES
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_fish_completes(folder):
    for typed, whole in CASES.items():
        expected = [] if typed == whole else whole.split()[-1:]
        assert fish_offers(folder, typed) == expected, typed


def test_everything_in_the_help_is_offered(telquel, folder):
    names = subcommands(telquel)
    assert sorted(fish_offers(folder, "")) == sorted(names)
    for name in names:
        listed = re.findall(r"^  (-[-\w,]+)", telquel(name, "--help").stdout, re.MULTILINE)
        assert sorted(fish_offers(folder, f"{name} -")) == sorted(",".join(listed).split(","))


@pytest.mark.parametrize("arguments", [(), ("tcsh",)])
def test_an_unknown_shell_is_a_usage_error(telquel, arguments):
    result = telquel("completion", *arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "bash, zsh" in result.stderr
