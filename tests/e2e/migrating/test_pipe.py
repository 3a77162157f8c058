"""`telquel pipe`: NANO files and the GEN protocol, against a numpy forward pass."""

import json
import re
import struct
import subprocess
import threading
from dataclasses import dataclass

import numpy as np
import pytest

from bench.checkpoints import write_nano
from byte_tokenizers import byte_tokenizer
from common import HANG_SECONDS
from reference.nano import Nano

VOCAB, CONTEXT = 97, 40
CONFIG = {
    "model_type": "gpt2",
    "n_layer": 2,
    "n_head": 2,
    "n_embd": 32,
    "n_positions": CONTEXT,
    "vocab_size": VOCAB,
}
UNTIED = {"tie_word_embeddings": False}
PROMPT = [5, 96, 0, 41, 17, 63, 8]
TOLERANCE = 5e-5
LINE_LIMIT = 1 << 20

MIB = r"([ \d]{4}\.\d\d)"
MEMORY_LINE = rf"STAGE_MEM: stage=(.{{28}}) ws_mb={MIB} priv_mb={MIB} shared_mb={MIB}"
TIME = r"(\d+)us \((\d+\.\d)%\)"
PROFILE_LINE = rf"OP_PROFILE: attn={TIME} mlp={TIME} lm_head={TIME} sample={TIME} total=(\d+)us"


def request(ids=PROMPT, max_new=8, temperature=1.0, top_k=1, seed=7):
    return f"GEN some-id {max_new} {temperature} {top_k} {seed} {','.join(map(str, ids))}\n"


@dataclass
class Session:
    stdout: str
    stderr: str

    @property
    def replies(self):
        """The tokens of each reply. Fails on anything else in stdout, and on a wrong count."""
        reply = r"((?:T \d+\n)*)DONE \d+ \d+ (\d+)\n"
        assert re.fullmatch(f"(?:{reply})*", self.stdout), self.stdout
        found = [(list(map(int, lines.split()[1::2])), int(n)) for lines, n in re.findall(reply, self.stdout)]
        assert all(len(tokens) == count for tokens, count in found), self.stdout
        return [tokens for tokens, _ in found]

    @property
    def after_ready(self):
        return self.stderr.partition("ENGINE_READY")[2].splitlines()[1:]

    @property
    def complaints(self):
        return [line for line in self.after_ready if not line.startswith(("STAGE_MEM:", "OP_PROFILE:"))]


@pytest.fixture
def pipe(telquel, tmp_path):
    def run(path, stdin, *options):
        result = telquel("pipe", "--model", path, *options, stdin=stdin, cwd=tmp_path)
        return Session(result.stdout, result.stderr)

    return run


@pytest.fixture
def model(tmp_path):
    return Nano(write_nano(CONFIG | UNTIED, tmp_path / "model.bin", version=1))


@pytest.fixture
def model_with_logits(tmp_path):
    """Makes a model that gives these logits whatever its input."""

    def make(logits):
        shape = {"n_layer": 1, "n_embd": 16, "n_positions": 1024, "vocab_size": len(logits)}
        nano = Nano(write_nano(CONFIG | UNTIED | shape, tmp_path / "fixed.bin", version=1))
        nano.weights["ln_f_w"][:] = 0
        nano.weights["ln_f_b"][:] = np.eye(nano.width)[0]
        nano.weights["lm_head_w"][:, 0] = logits
        return nano.path

    return make


def dumped_logits(folder, vocab=VOCAB):
    return np.fromfile(folder / "logits.bin", "<f4").reshape(-1, vocab)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= TOLERANCE


def assert_frequencies(tokens, probabilities):
    """Within five deviations; a token of probability zero never appears."""
    counts = np.bincount(tokens, minlength=len(probabilities))
    expected = len(tokens) * np.asarray(probabilities)
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected)).all(), (counts, expected)


class TestFiles:
    @pytest.mark.parametrize("version", [1, 2])
    @pytest.mark.parametrize(("width", "heads"), [(32, 2), (21, 3), (5, 5)])
    def test_logits_and_tokens(self, pipe, tmp_path, version, width, heads):
        config = CONFIG | {"n_embd": width, "n_head": heads, "tie_word_embeddings": version == 2}
        nano = Nano(write_nano(config, tmp_path / "m.bin", version=version))
        session = pipe(nano.path, request(temperature=0.5), "--dump-logits")
        assert_close(dumped_logits(tmp_path), nano.logits(PROMPT))
        assert session.replies == [nano.greedy(PROMPT, 8)]
        assert session.complaints == []

    @pytest.mark.parametrize("layers", [1, 2, 8])
    def test_legacy_files_load(self, pipe, tmp_path, layers):
        config = CONFIG | UNTIED | {"n_layer": layers}
        same_weights = Nano(write_nano(config, tmp_path / "v1.bin", version=1))
        legacy = tmp_path / "legacy.bin"
        legacy.write_bytes(same_weights.path.read_bytes()[12:32] + same_weights.path.read_bytes()[64:])
        assert pipe(legacy, request(), "--dump-logits").replies == [same_weights.greedy(PROMPT, 8)]
        assert_close(dumped_logits(tmp_path), same_weights.logits(PROMPT))

    def test_header_padding_is_ignored(self, pipe, model):
        with model.path.open("r+b") as file:
            file.seek(32)
            file.write(b"\xff" * 32)
        assert pipe(model.path, request()).replies == [model.greedy(PROMPT, 8)]

    @pytest.mark.parametrize("gelu", ["tanh", "erf"])
    def test_gelu_is_selectable(self, pipe, model, tmp_path, gelu):
        ids = list(range(CONTEXT - 1))
        assert np.abs(model.logits(ids, "tanh") - model.logits(ids, "erf")).max() > 5 * TOLERANCE
        pipe(model.path, request(ids), "--dump-logits", "--gelu", gelu)
        assert_close(dumped_logits(tmp_path), model.logits(ids, gelu))

    def test_the_default_file_is_model_bin(self, telquel, model):
        result = telquel("pipe", stdin=request(), cwd=model.path.parent)
        assert Session(result.stdout, result.stderr).replies == [model.greedy(PROMPT, 8)]

    def test_unknown_arguments_are_ignored(self, pipe, model):
        assert pipe(model.path, request(), "--unheard-of", "extra").replies == [model.greedy(PROMPT, 8)]

    @pytest.mark.parametrize("version", [1, "legacy"])
    def test_run_takes_nano_files(self, telquel, model, tmp_path, version):
        path = write_nano(CONFIG | UNTIED, tmp_path / "same.bin", version=version)
        options = ["--max-tokens", 8, "--temperature", 0, "--dump-logits", tmp_path / "last.npy"]
        result = telquel("run", path, "--ids", ",".join(map(str, PROMPT)), *options)
        assert list(map(int, result.stdout.split())) == model.greedy(PROMPT, 8)
        assert_close(np.load(tmp_path / "last.npy"), model.logits(PROMPT)[-1])

    def test_bench_takes_nano_files(self, telquel, model):
        tests = json.loads(telquel("bench", model.path, "-p", 16, "-n", 4, "-r", 2, "-o", "json").stdout)
        assert [(test["n_prompt"], test["n_gen"]) for test in tests] == [(16, 0), (0, 4)]
        assert all(test["avg_ts"] > 0 for test in tests)


def patched(offset, value):
    return lambda data: data[:offset] + struct.pack("<i", value) + data[offset + 4 :]


class TestLoadFailures:
    @pytest.fixture
    def refusal(self, telquel):
        """The one line with which a file is refused."""

        def run(path):
            result = telquel("pipe", "--model", path, stdin=request(), check=False)
            assert (result.returncode, result.stdout) == (1, "")
            (line,) = [line for line in result.stderr.splitlines() if not line.startswith("STAGE_MEM:")]
            return line

        return run

    def test_missing_file(self, refusal, tmp_path):
        path = tmp_path / "absent.bin"
        assert refusal(path) == f"ERROR_MODEL_NOT_FOUND: could not open {path}"

    @pytest.mark.parametrize(
        ("damage", "line"),
        [
            (lambda data: b"", "ERROR_READING_HEADER"),
            (lambda data: data[:63], "ERROR_READING_HEADER"),
            (
                lambda data: b"GGUF" + data[4:],
                "ERROR: Invalid model format. Expected magic 'NANO', got 0x46554747. Model rejected.",
            ),
            (patched(4, 3), "ERROR: Unsupported model version 3. Expected version 1 or 2."),
            (patched(4, -1), "ERROR: Unsupported model version 4294967295. Expected version 1 or 2."),
            (patched(8, 128), "ERROR: Unsupported header size 128. Expected 64 bytes."),
        ],
    )
    def test_exact_lines(self, refusal, model, tmp_path, damage, line):
        (tmp_path / "bad.bin").write_bytes(damage(model.path.read_bytes()))
        assert refusal(tmp_path / "bad.bin") == line

    @pytest.mark.parametrize("offset", [12, 16, 20, 24, 28], ids=["L", "H", "C", "T", "V"])
    @pytest.mark.parametrize("value", [0, -1, 3, 2**31 - 1])
    def test_impossible_dimensions(self, refusal, model, tmp_path, offset, value):
        (tmp_path / "bad.bin").write_bytes(patched(offset, value)(model.path.read_bytes()))
        assert refusal(tmp_path / "bad.bin").startswith("ERROR")

    def test_dimensions_whose_product_overflows(self, refusal, tmp_path):
        header = b"NANO" + struct.pack("<2I5i", 2, 64, 2**30, 1, 2**30, 2**30, 2**30)
        (tmp_path / "bad.bin").write_bytes(header.ljust(4096, b"\0"))
        assert refusal(tmp_path / "bad.bin").startswith("ERROR")

    @pytest.mark.parametrize("change", [-1, 4])
    def test_a_wrong_size_is_named_with_the_right_one(self, refusal, model, tmp_path, change):
        data = model.path.read_bytes()
        (tmp_path / "bad.bin").write_bytes((data + bytes(4))[: len(data) + change])
        line = refusal(tmp_path / "bad.bin")
        assert line.startswith("ERROR")
        assert {str(len(data)), str(len(data) + change)} <= set(re.findall(r"\d+", line))

    def test_truncated_legacy_file(self, refusal, tmp_path):
        path = write_nano(CONFIG | {"n_layer": 8}, tmp_path / "bad.bin", version="legacy")
        path.write_bytes(path.read_bytes()[:-4])
        assert re.match("ERROR: .*legacy", refusal(path), re.IGNORECASE)


def memory_stage(line):
    match = re.fullmatch(MEMORY_LINE, line)
    assert match, line
    resident, private, shared = map(float, match.groups()[1:])
    assert resident > 0
    assert private + shared == pytest.approx(resident, abs=0.02)
    return match[1].rstrip()


def layout_table(nano):
    rows = [(name, weight.size, nano.offsets[name]) for name, weight in nano.weights.items()]
    if nano.version == 1:
        rows[-1] = ("lm_head_w (UNTIED)", *rows[-1][1:])
    else:
        rows.append(("lm_head_w (TIED->wte)", *rows[0][1:]))
    aligned = sum(offset % 64 == 0 for _, _, offset in rows)
    return [
        "",
        f"--- WEIGHT TENSOR LAYOUT TABLE (Format v{nano.version}) ---",
        f"{'Tensor':26} | {'Elements':>10} | {'Size (MiB)':>10} | {'File Offset':>12} | {'Align':>5}",
        "-" * 70,
        *(f"{name:26} | {n:10} | {4 * n / 2**20:10.2f} | {at:12} | {at % 64:5}" for name, n, at in rows),
        "-" * 70,
        "",
        f"ALIGN_ASSERT: {aligned}/{len(rows)} weight tensors verified 64-byte aligned (ptr % 64 == 0)",
    ]


class TestStderr:
    @pytest.mark.parametrize(("version", "width"), [(1, 32), (2, 32), (2, 22)])
    def test_start_up(self, pipe, tmp_path, version, width):
        nano = Nano(write_nano(CONFIG | {"n_embd": width}, tmp_path / "m.bin", version=version))
        session = pipe(nano.path, "")
        start, mapped, *table, touched, allocated, ready = session.stderr.splitlines()
        assert [memory_stage(line) for line in (start, mapped, touched, allocated)] == [
            "process_start",
            "after_map",
            "after_touching_weights",
            "after_kv_activation_alloc",
        ]
        assert table == layout_table(nano)
        assert re.fullmatch(r"ENGINE_READY: load_ms=\d+", ready)
        assert session.stdout == ""

    def test_first_token_once_then_a_profile_for_each_request(self, pipe, tmp_path):
        # Large enough that no part of a step rounds down to zero microseconds.
        path = write_nano(CONFIG | {"n_embd": 256, "vocab_size": 5000}, tmp_path / "m.bin")
        first_token, *profiles = pipe(path, request(max_new=30) * 2).after_ready
        assert memory_stage(first_token) == "after_first_token"
        assert len(profiles) == 2
        for line in profiles:
            match = re.fullmatch(PROFILE_LINE, line)
            assert match, line
            *parts, total = map(float, match.groups())
            assert sum(parts[::2]) == total
            assert parts[1::2] == pytest.approx([100 * part / total for part in parts[::2]], abs=0.051)
            assert min(parts[0:6:2]) > 0

    def test_no_forward_pass_follows_the_last_token(self, pipe, model_with_logits):
        # Sampling from this many tokens takes long enough for the profile to be printed.
        session = pipe(model_with_logits(np.zeros(50000)), request(max_new=1, top_k=50000))
        assert session.after_ready[-1].startswith("OP_PROFILE: attn=0us (0.0%) mlp=0us (0.0%) lm_head=0us")

    def test_no_tokens_no_lines(self, pipe, model):
        session = pipe(model.path, request(max_new=0))
        assert (session.replies, session.after_ready) == ([[]], [])


class TestRequests:
    def test_replies_come_while_stdin_is_open(self, binary, model):
        command = [binary, "pipe", "--model", model.path]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **streams) as process:
            hang_guard = threading.Timer(HANG_SECONDS, process.kill)
            hang_guard.start()
            try:
                assert any(line.startswith("ENGINE_READY") for line in process.stderr)
                for prompt in (PROMPT, PROMPT[::-1]):
                    print(request(prompt, max_new=3), end="", file=process.stdin, flush=True)
                    reply = "".join(process.stdout.readline() for _ in range(4))
                    assert Session(reply, "").replies == [model.greedy(prompt, 3)]
                process.stdin.close()
                assert process.wait() == 0
            finally:
                hang_guard.cancel()

    def test_requests_are_independent(self, pipe, model, tmp_path):
        prompts = [PROMPT * 3, PROMPT, [3], PROMPT[:4]]
        session = pipe(model.path, "".join(map(request, prompts)), "--dump-logits")
        assert session.replies == [model.greedy(prompt, 8) for prompt in prompts]
        assert_close(dumped_logits(tmp_path), model.logits(prompts[-1]))

    def test_logits_are_dumped_only_on_request(self, pipe, model, tmp_path):
        pipe(model.path, request())
        assert not (tmp_path / "logits.bin").exists()

    def test_an_unwritable_dump_is_reported(self, pipe, model, tmp_path):
        (tmp_path / "logits.bin").mkdir()
        session = pipe(model.path, request(), "--dump-logits")
        assert len(session.replies) == 1
        assert "logits.bin" in session.complaints[0]

    def test_other_lines_are_ignored(self, pipe, model):
        noise = b"\nhello\nGEN\nGENERATE a 1 1 1 1 1\ngen a 1 1 1 1 1\n GEN a 1 1 1 1 1\n\xff\x00\n"
        session = pipe(model.path, noise + request().encode() + b"x" * (2 * LINE_LIMIT) + b"\n")
        assert session.replies == [model.greedy(PROMPT, 8)]

    @pytest.mark.parametrize(
        "line",
        [
            pytest.param("GEN a 4 1.0 1 7 5 96 41\n", id="spaces"),
            pytest.param("GEN a 4 1.0 1 7 5, 96 ,41\n", id="commas-and-spaces"),
            pytest.param("GEN  a  4  1.0  1  7  5,96,41  \n", id="doubled-spaces"),
            pytest.param("GEN a\t4\t1.0\t1\t7\t5\t96\t41\n", id="tabs"),
            pytest.param("GEN a 4 1.0 1 7 5,96,41\r\n", id="crlf"),
            pytest.param("GEN a 4 1.0 1 7 5,96,41", id="no-newline"),
            pytest.param("GEN a 4 1e-1 1 4294967295 5,96,41\n", id="exponent-and-largest-seed"),
            pytest.param(f"GEN {'a' * 5000} 4 1.0 1 7 5,96,41\n", id="long-request-id"),
            pytest.param("GEN a 4 1.0 1 7 5,".ljust(8190) + "96,41\n", id="id-across-byte-8191"),
            pytest.param("GEN a 4 1.0 1 7 5,".ljust(LINE_LIMIT - 6) + "96,41\n", id="longest-line"),
        ],
    )
    def test_spellings(self, pipe, model, tmp_path, line):
        session = pipe(model.path, line, "--dump-logits")
        assert (session.replies, session.complaints) == ([model.greedy([5, 96, 41], 4)], [])
        assert_close(dumped_logits(tmp_path), model.logits([5, 96, 41]))

    @pytest.mark.parametrize(
        ("line", "named"),
        [
            ("GEN ", "fields are missing"),
            ("GEN a 4 1.0", "fields are missing"),
            ("GEN a 4 1.0 1 7", "empty"),
            ("GEN a 4 1.0 1 7 ,", "empty"),
            ("GEN a four 1.0 1 7 5", "four"),
            ("GEN a 4.5 1.0 1 7 5", "4.5"),
            ("GEN a -1 1.0 1 7 5", "-1"),
            ("GEN a -100 1.0 1 7 5", "-100"),
            ("GEN a 4 nan 1 7 5", "nan"),
            ("GEN a 4 0.8x 1 7 5", "0.8x"),
            ("GEN a 4 1.0 all 7 5", "all"),
            ("GEN a 4 1.0 1 -7 5", "-7"),
            (f"GEN a 4 1.0 1 7 5,{VOCAB}", str(VOCAB)),
            ("GEN a 4 1.0 1 7 5,-1", "-1"),
            ("GEN a 4 1.0 1 7 5,4294967301", "4294967301"),
            ("GEN a 4 1.0 1 7 5,hello", "hello"),
            ("GEN a 4 1.0 1 7 5,6x", "6x"),
            ("GEN a 4 1.0 1 7 5\x006", r"5\x006"),
            pytest.param(
                "GEN a 4 1.0 1 7 5".ljust(LINE_LIMIT + 1) + "GEN b 4 1.0 1 7 5", "longer than", id="too-long"
            ),
        ],
    )
    def test_a_bad_request_is_explained_and_answered(self, pipe, model, line, named):
        session = pipe(model.path, f"{request()}{line}\n{request()}")
        good = model.greedy(PROMPT, 8)
        assert session.replies == [good, [], good]
        assert session.stdout.splitlines()[9] == "DONE 0 0 0"
        (complaint,) = session.complaints
        assert named in complaint

    @pytest.mark.parametrize("length", [CONTEXT, CONTEXT + 1, 5000])
    def test_an_overlong_prompt_is_refused_unless_forced(self, pipe, model, tmp_path, length):
        ids = [index * 7 % VOCAB for index in range(length)]
        session = pipe(model.path, request(ids) + request())
        assert session.stdout.startswith("DONE 0 0 0\n")
        assert session.replies == [[], model.greedy(PROMPT, 8)]
        assert [f"{length} ids" in line for line in session.complaints] == [True]

        session = pipe(model.path, request(ids), "--dump-logits", "--force")
        assert session.replies == [model.greedy(ids[: CONTEXT - 1], 1)]
        assert_close(dumped_logits(tmp_path), model.logits(ids[: CONTEXT - 1]))
        assert len(session.complaints) == 1

    @pytest.mark.parametrize("length", [1, CONTEXT - 1])
    def test_generation_ends_with_the_context(self, pipe, model, length):
        ids = list(range(length))
        session = pipe(model.path, request(ids, max_new=2**31 - 1))
        assert (session.replies, session.complaints) == ([model.greedy(ids, CONTEXT - length)], [])


class TestSampling:
    LOGITS = np.array([0.0, 2.0, 1.0, -0.5, 1.5, 0.5])

    @pytest.fixture
    def draw(self, pipe):
        def run(path, *options, **settings):
            (tokens,) = pipe(path, request([0], max_new=1000, **settings), *options).replies
            return tokens

        return run

    @pytest.mark.parametrize(("temperature", "top_k"), [(1.0, 6), (0.5, 6), (2.0, 3), (1.0, 1000)])
    @pytest.mark.parametrize("shift", [0, 500, -500])
    def test_frequencies_follow_the_softmax(self, draw, model_with_logits, temperature, top_k, shift):
        weights = np.exp(self.LOGITS / temperature)
        weights[np.argsort(-weights)[top_k:]] = 0
        tokens = draw(model_with_logits(self.LOGITS + shift), temperature=temperature, top_k=top_k)
        assert len(tokens) == 1000
        assert_frequencies(tokens, weights / weights.sum())

    @pytest.mark.parametrize("temperature", [0.0, -3.0, 0.001])
    def test_temperature_is_at_least_a_hundredth(self, draw, model_with_logits, temperature):
        tokens = draw(model_with_logits(self.LOGITS / 100), temperature=temperature, top_k=6)
        assert_frequencies(tokens, np.exp(self.LOGITS) / np.exp(self.LOGITS).sum())

    @pytest.mark.parametrize("top_k", [1, 0, -5])
    def test_top_k_below_two_is_greedy(self, draw, model_with_logits, top_k):
        assert draw(model_with_logits(self.LOGITS), top_k=top_k) == [1] * 1000

    @pytest.mark.parametrize(("top_k", "expected"), [(1, {1}), (3, {1, 2, 3})])
    def test_ties_go_to_the_lowest_ids(self, draw, model_with_logits, top_k, expected):
        assert set(draw(model_with_logits([0] + [1] * 50), top_k=top_k)) == expected

    def test_the_seed_alone_decides(self, pipe, model):
        lines = [request(max_new=20, top_k=VOCAB, seed=seed) for seed in (0, 2, 0)]
        first, other, again = pipe(model.path, "".join(lines)).replies
        assert first == again != other
        assert pipe(model.path, lines[1], "--threads", 1).replies == [other]

    def test_id_50256_ends_a_reply_unless_another_is_set(self, draw, model_with_logits):
        path = model_with_logits(np.arange(50257) == 50256)
        assert draw(path) == [50256]
        assert draw(path, "--set", "eos_token_id=3") == [50256] * 1000

    def test_a_configured_end_is_printed_and_counted(self, pipe, model):
        unended = model.greedy(PROMPT, 8)
        session = pipe(model.path, request(), "--set", f"eos_token_id={unended[4]}")
        assert session.replies == [unended[: unended.index(unended[4]) + 1]]

    def test_ids_that_the_tokenizer_lacks_are_never_drawn(self, draw, model_with_logits, tmp_path):
        byte_tokenizer(controls=[]).save(str(tmp_path / "bytes.json"))
        path = model_with_logits(np.arange(320) / 100)
        assert set(draw(path, top_k=2)) == {318, 319}
        assert set(draw(path, "--tokenizer", tmp_path / "bytes.json", top_k=2)) == {254, 255}
