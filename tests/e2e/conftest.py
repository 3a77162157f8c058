"""Fixtures for the tests that drive the built program as a user would."""

import functools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import small_model
import splitting
from common import ROOT, RUN_SECONDS, as_argument
from gpus import Gpu
from reference.downloads import MODEL_FILES, download_model

# On a machine with a GPU, `--devices auto` would move the CPU's tests onto it.
if "TELQUEL_TEST_VULKAN" not in os.environ:
    os.environ["VK_LOADER_DRIVERS_SELECT"] = "lvp*"

# hwloc's plugins find displays and PCI devices, which telquel does not ask about. Loading them is a third of
# the time that a tiny model's run takes.
os.environ["HWLOC_PLUGINS_PATH"] = os.devnull

# Some hub mirrors say that they lack these. Any other failure of a download fails its tests.
OPTIONAL_MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct"}


@pytest.fixture(scope="session")
def binary():
    path = Path(os.environ.get("TELQUEL_BINARY", ROOT / "build/release/telquel")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} is not built; run scripts/test, or set TELQUEL_BINARY", pytrace=False)
    return path


@pytest.fixture(scope="session")
def telquel(binary):
    """Runs the program. `stdin` is text or bytes; in `env`, None removes a variable."""

    def run(*args, stdin=None, env=None, cwd=None, check=True):
        command = [str(binary), *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
        environment = {**os.environ, **(env or {})}
        result = subprocess.run(
            command,
            input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
            capture_output=True,
            timeout=RUN_SECONDS,
            check=False,
        )
        # Invalid bytes survive as surrogates, so they can equal no expected text.
        stdout = result.stdout.decode("utf-8", "surrogateescape")
        stderr = result.stderr.decode("utf-8", "surrogateescape")
        if check and result.returncode != 0:
            pytest.fail(
                f"{command} exited with {result.returncode}:\n{result.stderr.decode(errors='replace')}"
            )
        return subprocess.CompletedProcess(command, result.returncode, stdout, stderr)

    return run


@pytest.fixture(scope="session")
def isas(telquel, tmp_path_factory):
    """The instruction sets that this processor runs."""
    model = small_model.write(tmp_path_factory.mktemp("isas"))
    names = json.loads(telquel("inspect", model, "--json").stdout)["isas"]
    assert "portable" in names
    return [*names, "amx"] if "TELQUEL_TEST_AMX" in os.environ else names  # as scripts/check-amx asks


@pytest.fixture
def logits_after(telquel, tmp_path_factory):
    """Gives the logits after a prompt of `ids`."""

    def prefill(model, ids, *options, env=None, program=telquel):
        dump = tmp_path_factory.mktemp("logits") / "last.npy"
        prompt = ("--ids", as_argument(ids), "--prefill-only")
        program("run", model, *prompt, "--dump-logits", dump, *options, env=env)
        return np.load(dump)

    return prefill


@pytest.fixture
def load_error(telquel):
    """Gives the one line with which `run` refuses a model, less the folder's name, which holds the test's."""

    def run(model, *options):
        result = telquel("run", model, "--ids", "1,2", "--max-tokens", 1, *options, check=False)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
        return result.stderr.replace(str(model if model.is_dir() else model.parent), "")

    return run


@pytest.fixture(scope="session")
def hub_model():
    """Gives the snapshot folder of a real model, with the top-level files that match `patterns`."""
    download_once = functools.cache(download_model)

    def download(name, patterns=MODEL_FILES):
        try:
            return download_once(name, (patterns,) if isinstance(patterns, str) else tuple(patterns))
        except Exception as error:
            reason = f"{name} could not be downloaded: {error}"
            status = getattr(getattr(error, "response", None), "status_code", None)
        if name in OPTIONAL_MODELS and status in (403, 404):
            pytest.skip(reason)
        pytest.fail(reason, pytrace=False)

    return download


@pytest.fixture(scope="session")
def lab(telquel, tmp_path_factory):
    from verifying import Lab  # which imports torch

    return Lab(telquel, tmp_path_factory)


@pytest.fixture(scope="session")
def model_to_split(tmp_path_factory):
    return functools.cache(lambda name: splitting.CASES[name].write(tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def gpu(telquel, binary):
    return Gpu(telquel, binary)
