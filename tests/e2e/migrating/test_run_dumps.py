"""The diagnostics of `telquel run`, against activations and traces recorded from transformers."""

import re

import numpy as np
import pytest

from reference.cases import TINY
from reference.edits import edit_config, edit_entries
from reference.quantised import QUANTISED
from reference.taps import STAGES, TAPPED, TOLERANCE, load_taps
from reference.traces import Trace, checkpoint_digest

TAPS = load_taps("dumps")
IDS = ",".join(map(str, TAPS["tokens"]))
LENGTH, HEADS, LAYERS = 7, 6, 3
MILLISECONDS = r"\d+\.\d\dms"
GREEDY = ("--temperature", 0, "--ignore-eos")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = TAPPED["dumps"].model.write(tmp_path_factory.mktemp("model"))
    assert checkpoint_digest(folder) == TAPS["digest"]
    return folder


@pytest.fixture
def run(telquel, model, tmp_path):
    """Runs the recorded prompt in `tmp_path`."""
    return lambda *options, **keywords: telquel(
        "run", model, "--ids", IDS, *GREEDY, *options, cwd=tmp_path, **keywords
    )


@pytest.fixture
def logits(logits_after, model):
    return lambda *options, env=None: logits_after(model, TAPS["tokens"], *options, env=env)


def assert_is(actual, name):
    assert (actual.dtype, actual.shape) == (np.float32, TAPS[name].shape)
    np.testing.assert_allclose(actual, TAPS[name], atol=TOLERANCE)


def lines_of(text, tag):
    return [line for line in text.splitlines() if line.startswith(tag)]


def test_weights_names_the_model(telquel, model, tmp_path):
    telquel(
        "run", "--weights", model, "--ids", IDS, "--prefill-only", "--dump-logits", tmp_path / "logits.npy"
    )
    assert_is(np.load(tmp_path / "logits.npy"), "2.logits")


@pytest.mark.parametrize(
    ("options", "last"),
    [
        (("--layers", 1), 0),
        (("--layers", 2), 1),
        (("--layers", 3), 2),
        (("--stop-layer", 0), 0),
        (("--stop-layer", 1), 1),
        (("--layers", 2, "--stop-layer", 0), 0),
        (("--layers", 1, "--stop-layer", 1), 0),
    ],
)
def test_a_shortened_model_keeps_its_final_norm_and_head(logits, options, last):
    assert_is(logits(*options), f"{last}.logits")


@pytest.mark.parametrize("stage", [None, *STAGES])
@pytest.mark.parametrize("layer", [0, LAYERS - 1])
def test_a_layer_dump_holds_the_whole_prompt_and_no_decoded_token(run, tmp_path, layer, stage):
    options = ("--dump-layer", layer, "--dump-layer-path", "layer.npy")
    options += ("--dump-stage", stage) if stage else ()
    run("--max-tokens", 3, "--batch-size", 3, *options)
    assert_is(np.load(tmp_path / "layer.npy"), f"{layer}.{stage or 'post_ffn'}")


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("layer", [0, LAYERS - 1])
def test_qkv_are_dumped_before_rope(run, tmp_path, layer, device):
    run("-n", 3, "-b", 3, "--devices", device, "--dump-qkv", layer, "--dump-qkv-path", "qkv.npz")
    with np.load(tmp_path / "qkv.npz") as arrays:
        assert sorted(arrays) == ["k", "q", "v"]
        for role in "qkv":
            assert_is(arrays[role], f"{layer}.{role}")


def test_dumps_get_the_extension_that_numpy_would_add(run, tmp_path):
    dumps = ("--dump-layer", 1, "--dump-layer-path", "b.out", "--dump-qkv", 1, "--dump-qkv-path", "c")
    run("--prefill-only", "--dump-logits", "a", *dumps)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "b.out.npy", "c.npz"]


@pytest.mark.parametrize("name", ["llama-bf16", "awq-g32", "ct-nvfp4"])
def test_diagnostics_leave_the_logits_bit_for_bit(telquel, tmp_path, name):
    folder = (TINY | QUANTISED)[name].write(tmp_path / "model")

    def oracle(*options):
        telquel(
            "run", folder, "--ids", IDS, *GREEDY, "-n", 3, "--oracle", "out.jsonl", *options, cwd=tmp_path
        )
        return (tmp_path / "out.jsonl").read_text()

    dumps = ("--dump-layer", 1, "--dump-stage", "ffn", "--dump-layer-path", "a")
    dumps += ("--dump-qkv", 0, "--dump-qkv-path", "b")
    assert oracle(*dumps, "--dump-layer-stats", "--trace", "--topk", 3) == oracle()


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (("--dump-layer", LAYERS, "--dump-layer-path", "a"), "--dump-layer"),
        (("--dump-layer", 1, "--dump-layer-path", "a", "--stop-layer", 0), "--dump-layer"),
        (("--dump-qkv", LAYERS, "--dump-qkv-path", "a"), "--dump-qkv"),
        (("--dump-layer", 0), "--dump-layer-path"),
        (("--dump-layer-path", "a"), "--dump-layer"),
        (("--dump-qkv", 0), "--dump-qkv-path"),
        (("--dump-layer", 0, "--dump-layer-path", "a", "--dump-stage", "mlp"), "post_ffn"),
        (("--dump-layer", 0, "--dump-layer-path", "absent/a"), "absent/a"),
        (("--layers", 0), "--layers"),
    ],
)
def test_a_dump_that_cannot_be_made_is_an_error(run, tmp_path, options, word):
    result = run("--prefill-only", *options, check=False)
    # It is a usage error if the flags alone show it.
    assert result.returncode == (
        1 if word == "absent/a" or LAYERS in options or "--stop-layer" in options else 2
    )
    assert word in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_topk_lists_the_best_logits(run):
    title, *lines = run("--prefill-only", "--topk", 5).stdout.splitlines()
    entries = [re.fullmatch(r"  (\d+): (-?\d+\.\d{6})", line) for line in lines]
    best = np.argsort(-TAPS["2.logits"])[:5]
    assert (title, [int(entry[1]) for entry in entries]) == ("[TopK Prefill]", best.tolist())
    np.testing.assert_allclose([float(entry[2]) for entry in entries], TAPS["2.logits"][best], atol=TOLERANCE)


def test_topk_ends_with_the_vocabulary(run):
    assert len(run("--prefill-only", "--topk", 1000).stdout.splitlines()) == 1 + len(TAPS["2.logits"])


def test_layer_statistics_cover_the_prompt_once(run):
    result = run("--max-tokens", 3, "--batch-size", 3, "--dump-layer-stats")
    exponent, fixed = r"(-?\d\.\d{%d}e[-+]\d\d)", r"(-?\d+\.\d{%d})"
    forms = {"embedding": (r"Embedding output: shape=\(1, 7, 60\),", exponent)}
    forms |= {f"{layer}.post_ffn": (f"Layer {layer:02}:", fixed) for layer in range(LAYERS)}
    for line, (name, (title, number)) in zip(lines_of(result.stderr, "[DEBUG]"), forms.items(), strict=True):
        fields = f"mean={number % 6}, std={number % 6}, min={number % 3}, max={number % 3}"
        match = re.fullmatch(rf"\[DEBUG\] {title} {fields}", line)
        assert match, line
        mean, deviation, low, high = map(float, match.groups())
        assert (mean, deviation) == pytest.approx((TAPS[name].mean(), TAPS[name].std()), abs=1e-5)
        assert (low, high) == pytest.approx((TAPS[name].min(), TAPS[name].max()), abs=6e-4)
    assert "[DEBUG]" not in result.stdout


def test_bench_prints_timings_in_place_of_text(run):
    before, after = filter(None, run("--bench", "--max-tokens", 5).stdout.splitlines())
    scores = f"{HEADS * LENGTH**2} elems (~0.0 MiB fp32)"
    assert before == f"[Bench] prompt_tokens={LENGTH}  approx_attn_scores={scores} per layer"
    # The first of the five tokens comes from the prefill.
    assert re.fullmatch(
        rf"\[Bench\] prefill={MILLISECONDS}  decode={MILLISECONDS}  toks=4  toks/sec=\d+\.\d\d", after
    )


@pytest.mark.parametrize("options", [("--prefill-only",), ("--max-tokens", 0)])
def test_bench_without_decode(telquel, model, options):
    output = telquel("run", model, "--ids", ",".join("1" * 180), "--bench", *options).stdout
    before, after = filter(None, output.splitlines())
    assert before == "[Bench] prompt_tokens=180  approx_attn_scores=194400 elems (~0.7 MiB fp32) per layer"
    assert re.fullmatch(rf"\[Bench\] prefill={MILLISECONDS}", after)


@pytest.mark.parametrize(("options", "env"), [(("--trace",), {}), ((), {"DEVSTRAL_TRACE": "1"})])
def test_trace_follows_every_layer_of_every_step(run, options, env):
    result = run("--max-tokens", 2, *options, env=env)
    lines = [
        re.sub(MILLISECONDS, "T", line) for line in lines_of(result.stderr, "[TRACE]") if "attn" not in line
    ]

    def layers(start, length):
        ends = (f"enter start_pos={start} L={length}", "exit  dt=T")
        return [f"layer={layer:02} {end}" for layer in range(LAYERS) for end in ends]

    prefill = [f"prefill begin prompt_tokens={LENGTH}", *layers(0, LENGTH), "prefill end   dt=T"]
    assert lines == [f"[TRACE] {line}" for line in prefill + layers(LENGTH, 1)]
    assert result.stdout == run("--max-tokens", 2).stdout


@pytest.mark.parametrize("value", [None, "", "0"])
def test_trace_is_off_by_default(run, value):
    assert "[TRACE]" not in run("--prefill-only", env={"DEVSTRAL_TRACE": value}).stderr


def test_a_step_that_takes_too_long_is_an_error(run):
    result = run("--max-tokens", 2, "--timeout-seconds", 1e-9, check=False)
    assert (result.returncode, result.stdout.strip()) == (1, "")
    assert "--timeout-seconds" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("seconds", [0, 600])
def test_a_timeout_that_is_not_reached_changes_nothing(logits, seconds):
    assert_is(logits("--timeout-seconds", seconds), "2.logits")


@pytest.mark.parametrize("flag", ["--jit", "--flash-attn", "--awq", "--fp8-disable", "--single-gpu"])
def test_flags_that_select_nothing_are_accepted(logits, flag):
    np.testing.assert_array_equal(logits(flag), logits())


def wrong_theta(folder):
    with edit_config(folder) as config:
        config.get("rope_parameters", config)["rope_theta"] = 1e4


def wrong_epsilon(folder):
    with edit_config(folder) as config:
        config.get("text_config", config)["rms_norm_eps"] = 0.5


def unwanted_yarn(folder):
    with edit_config(folder) as config:
        config["rope_parameters"] |= TINY["rope-yarn-new"].config["rope_parameters"]


def interleaved_rows(folder):
    with edit_entries(folder) as entries:
        for name, (_, bits) in entries.items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                halves = bits.reshape(-1, 2, 11, bits.shape[1])
                bits[:] = halves.swapaxes(1, 2).reshape(bits.shape)


def quartered_embedding(folder):
    with edit_entries(folder) as entries:
        table = entries["model.embed_tokens.weight"][1].view(np.float32)
        table /= 4


@pytest.mark.parametrize(
    ("name", "spoil", "setting"),
    [
        ("rope-plain-old", wrong_theta, "rope_theta=500"),
        ("ministral3", wrong_theta, "rope_theta=5e2"),
        ("llama-epsilon", wrong_epsilon, "rms_norm_eps=0.1"),
        ("mistral3", wrong_epsilon, "rms_norm_eps=1e-5"),
        ("rope-plain-new", unwanted_yarn, "rope_type=default"),
        ("ministral3", interleaved_rows, "rope_interleaved=true"),
        ("ministral3", quartered_embedding, "embedding_multiplier=4"),
    ],
)
def test_an_override_undoes_a_fault_in_the_checkpoint(logits_after, tmp_path, name, spoil, setting):
    trace, folder = Trace.load(name), TINY[name].write(tmp_path / "model")
    spoil(folder)

    def error(*options):
        values = logits_after(folder, trace.prompt, *options)
        return np.abs((values - np.logaddexp.reduce(values))[trace.top_ids[0]] - trace.top_logprobs[0]).max()

    assert error() > 10 * TINY[name].tolerance
    assert error("--set", setting) <= TINY[name].tolerance


def test_zero_points_can_be_shifted(logits_after, tmp_path):
    def logits(zero_points, *options, env=None):
        """`zero_points` maps every word of them."""
        with edit_entries(folder := QUANTISED["awq-g32"].write(tmp_path / "model")) as entries:
            for words in (bits for name, (_, bits) in entries.items() if name.endswith("qzeros")):
                words[:] = zero_points(words)
        return logits_after(folder, TAPS["tokens"], *options, env=env).tobytes()

    def even(words):
        return words & 0xEEEEEEEE

    expected = logits(lambda words: words | 0x11111111)
    assert logits(even) != expected
    assert logits(even, "--set", "zero_point_offset=1") == expected
    assert logits(even, env={"AWQ_ZERO_ADD": "1"}) == logits(even)


@pytest.mark.parametrize(
    "variable",
    ["FORCE_ROPE_THETA", "FORCE_RMS_EPS", "DISABLE_ROPE_SCALING", "ROPE_GPTJ_STYLE", "EMBED_SCALE"],
)
def test_a_variable_of_the_older_script_changes_nothing(logits, variable):
    assert_is(logits(env={variable: 3}), "2.logits")
