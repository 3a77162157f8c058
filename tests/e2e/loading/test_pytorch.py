"""Files that torch.save wrote: containers, views, extra objects, nanoGPT and bare state dicts."""

import argparse
import collections
import functools
import json
import os
import pickle
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from nanogpt import ARGUMENTS, NanoGpt

IDS = [(7 * i * i + 3) % 70 for i in range(80)]
HEADS = ("--set", "n_head=3")
CHARACTERS = ["\n", " ", "é", "🦀", *map(chr, range(ord("A"), ord("A") + 66))]
FORMATS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}}


@pytest.fixture(scope="module")
def model():
    return NanoGpt()


@pytest.fixture(params=FORMATS)
def save(request):
    return functools.partial(torch.save, **FORMATS[request.param])


@pytest.fixture
def logits(logits_after):
    return lambda path, *options: logits_after(path, IDS, *options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


def rezip(path, compression=zipfile.ZIP_STORED, edit=lambda entries: entries):
    with zipfile.ZipFile(path) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.comment = b"zipped again"
        for name, data in edit(entries).items():
            archive.writestr(f"odd/{name}", data)


def greedy(model, ids, count, vocabulary=None):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(model.last_logits(ids)[:vocabulary].argmax()))
    return ids[-count:]


class TestNanoGpt:
    @pytest.mark.parametrize("bias", [False, True])
    def test_matches_the_module_with_exact_gelu(self, logits, save, tmp_path, bias):
        model = NanoGpt(bias=bias)
        save(model.checkpoint(), tmp_path / "ckpt.pt")
        (tmp_path / "config.json").write_text('{"model_type": "llama"}')  # of something else
        assert abs(model.last_logits(IDS) - model.last_logits(IDS, "tanh")).max() > 2e-3
        assert_close(logits(tmp_path), model.last_logits(IDS))
        tanh = logits(tmp_path / "ckpt.pt", "--set", "activation_function=gelu_new")
        assert_close(tanh, model.last_logits(IDS, "tanh"))

    def test_the_bits_depend_on_neither_batch_nor_threads(self, telquel, model, tmp_path):
        torch.save(model.checkpoint(), tmp_path / "ckpt.pt")
        traces = set()
        for batch, threads in [(512, 1), (1, 2), (7, 3), (64, 2)]:
            options = ("-b", batch, "-t", threads, "--oracle", tmp_path / "trace", "--oracle-topk", 70)
            result = telquel("run", tmp_path, "--ids", ",".join(map(str, IDS[:60])), "-n", 12, *options)
            assert list(map(int, result.stdout.split())) == greedy(model, IDS[:60], 12)
            traces.add((tmp_path / "trace").read_text())
        assert len(traces) == 1

    def test_a_character_vocabulary_is_found_by_the_dataset(self, telquel, model, tmp_path):
        (tmp_path / "out").mkdir()
        torch.save(model.checkpoint("plays"), tmp_path / "out/ckpt.pt")
        assert "meta.pkl was not found" in telquel("run", tmp_path / "out", "-p", "A", check=False).stderr

        (tmp_path / "data/plays").mkdir(parents=True)
        stoi = {character: i for i, character in enumerate(CHARACTERS)}
        meta = {"vocab_size": 70, "itos": dict(enumerate(CHARACTERS)), "stoi": stoi}
        (tmp_path / "data/plays/meta.pkl").write_bytes(pickle.dumps(meta))
        text = "A é\n🦀b"
        ids = [stoi[character] for character in text]
        expected = "".join(CHARACTERS[i] for i in greedy(model, ids, 9))
        assert telquel("run", tmp_path / "out", "-p", text, "-n", 9).stdout == expected + "\n"
        assert telquel("tokenize", tmp_path / "out", "--text", text).stdout == ",".join(map(str, ids)) + "\n"
        error = telquel("run", tmp_path / "out", "-p", "Aß", check=False).stderr
        assert "holds 'ß', which the model's vocabulary lacks" in error

        (far := tmp_path / "a/b/c").mkdir(parents=True)
        shutil.copy(tmp_path / "out/ckpt.pt", far)
        assert "meta.pkl was not found" in telquel("run", far, "-p", "A", cwd=tmp_path, check=False).stderr

    def test_otherwise_the_tokenizer_is_gpt2s_and_padding_is_never_picked(self, telquel, hub_model, tmp_path):
        reference = Tokenizer.from_file(str(hub_model("openai-community/gpt2", "*.json") / "tokenizer.json"))
        model = NanoGpt(vocab_size=50304, n_embd=12)
        model.transformer.wte.weight.data[50257:] *= 10
        torch.save(model.checkpoint(), tmp_path / "ckpt.pt")
        ids = reference.encode("Hello world").ids
        assert model.last_logits(ids).argmax() >= 50257
        expected = reference.decode(greedy(model, ids, 4, vocabulary=50257))
        assert telquel("run", tmp_path, "-p", "Hello world", "-n", 4).stdout == expected + "\n"


class Unknown:
    def __init__(self):
        self.me = self
        self.values = {1, 2.5, frozenset("x"), b"\xff", 2**80}


class Command:
    def __init__(self, line):
        self.line = line

    def __reduce__(self):
        return os.system, (self.line,)


class Marked(torch.Tensor):
    pass


def as_views(state):
    """The same values as transposes, strided slices, parts of one buffer and expansions, still tied."""
    views = {}
    for i, (name, tensor) in enumerate(state.items()):
        if i % 3 == 0:
            views[name] = tensor.t().contiguous().t()
        elif i % 3 == 1:
            views[name] = torch.stack([tensor - 1, tensor], dim=-1)[..., 1]
        else:
            views[name] = torch.cat([torch.ones(5), tensor.flatten(), torch.ones(3)])[5:-3].view(tensor.shape)
    views["lm_head.weight"] = views["transformer.wte.weight"].detach()
    return views


class TestContainers:
    @pytest.mark.parametrize("protocol", [2, 4, 5])
    def test_views_optimiser_state_and_extra_objects(self, telquel, logits, save, tmp_path, protocol):
        model = NanoGpt(seed=1)
        model.transformer.ln_f.weight.data.fill_(0.75)
        checkpoint = model.checkpoint()
        state = checkpoint["model"] = as_views(checkpoint["model"])
        state["transformer.ln_f.weight"] = torch.tensor([0.75]).expand(48)
        state["transformer.wpe.weight"] = torch.nn.Parameter(state["transformer.wpe.weight"])
        state["transformer.h.0.ln_1.weight"].note = "a tensor with an attribute"
        state["transformer.h.0.attn.bias"] = torch.ones(1).expand(1 << 20, 1 << 20)  # never copied
        state["_extra_state"] = Unknown()
        cycle = [np.arange(3), np.float32(1), tmp_path, torch.device("cpu"), torch.Size([1]), bytearray(2)]
        cycle.append(cycle)
        checkpoint |= {
            "args": argparse.Namespace(rate=0.1, tensor=torch.zeros(2, dtype=torch.complex128)),
            "extras": [cycle, Unknown(), collections.defaultdict(list, a=[1]), torch.eye(2).to_sparse()],
            "generator": torch.get_rng_state(),
        }
        save(checkpoint, tmp_path / "ckpt.pt", pickle_protocol=protocol)
        assert not state["lm_head.weight"].is_contiguous()
        assert_close(logits(tmp_path), model.last_logits(IDS))
        report = json.loads(telquel("inspect", tmp_path, "--json").stdout)
        assert report["parameters"] == sum(parameter.numel() for parameter in model.parameters())
        assert "unexpected" not in {tensor["use"] for tensor in report["tensors"]}

    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
    def test_sixteen_bit_weights(self, logits, save, tmp_path, dtype):
        model = NanoGpt().to(dtype)
        save(as_views(model.state_dict()), tmp_path / "model.pt")
        assert_close(logits(tmp_path, *HEADS, "--precision", "f32"), model.float().last_logits(IDS))

    @pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    @pytest.mark.parametrize("zip64", [False, True])
    def test_zipped_again(self, logits, model, tmp_path, monkeypatch, compression, zip64):
        torch.save(model.checkpoint() | {"model": as_views(model.state_dict())}, tmp_path / "ckpt.pt")
        if zip64:
            monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 300)
        rezip(tmp_path / "ckpt.pt", compression)
        assert (b"PK\6\6" in (tmp_path / "ckpt.pt").read_bytes()) == zip64
        assert_close(logits(tmp_path), model.last_logits(IDS))

    def test_the_optimisers_pages_are_not_read(self, binary, model, save, tmp_path):
        checkpoint = model.checkpoint()
        checkpoint["optimizer"]["state"][0]["exp_avg"] = torch.ones(4096, 4096).t()
        save(checkpoint, tmp_path / "ckpt.pt")
        command = ["time", "-f", "%M", binary, "run", tmp_path, "--ids", "1", "-n", "1"]
        peak = subprocess.run(command, capture_output=True, check=True, text=True).stderr.split()[-1]
        assert int(peak) * 1024 < (tmp_path / "ckpt.pt").stat().st_size

    @pytest.mark.parametrize(
        "wrap",
        [
            lambda state: {"state_dict": state, "epoch": 3},
            lambda state: {"state": {"model": state}},
            lambda state: {"loss": torch.tensor(1.0), "mine": state, "rng": {"cpu": torch.get_rng_state()}},
            lambda state: {"ema": {name: 0 * tensor for name, tensor in state.items()}, "model": state},
            lambda state: {f"_orig_mod.module.{name}": tensor for name, tensor in state.items()},
            lambda state: {name.replace(".mlp", "._orig_mod.mlp"): tensor for name, tensor in state.items()},
        ],
    )
    def test_where_the_weights_may_be(self, logits, model, tmp_path, wrap):
        torch.save(wrap(model.state_dict()), tmp_path / "any name")
        assert_close(logits(tmp_path / "any name", *HEADS), model.last_logits(IDS))

    def test_a_command_in_a_pickle_is_not_run(self, logits, load_error, model, save, tmp_path):
        command = Command(f"touch '{tmp_path}/ran'")
        save(model.checkpoint() | {"hook": command}, tmp_path / "ckpt.pt")
        assert_close(logits(tmp_path), model.last_logits(IDS))
        save(model.state_dict() | {"transformer.ln_f.weight": command}, tmp_path / "weight.pt")
        error = load_error(tmp_path / "weight.pt", *HEADS)
        assert "'transformer.ln_f.weight' is made by 'posix.system', which is not run" in error
        save(command, tmp_path / "root.pt")
        assert "'posix.system'" in load_error(tmp_path / "root.pt")
        assert not (tmp_path / "ran").exists()
        torch.load(tmp_path / "root.pt", weights_only=False)
        assert (tmp_path / "ran").exists()


class TestRefusals:
    @pytest.mark.parametrize(
        ("weight", "reason"),
        [
            (lambda: torch.ones(48, device="meta"), "meta device"),
            (lambda: torch.ones(48)._neg_view(), "negated"),
            (lambda: torch.ones(48).as_subclass(Marked), "Marked"),
            (lambda: torch.ones(48).to_sparse(), "_rebuild_sparse_tensor"),
            (lambda: torch.ones(48, dtype=torch.complex128), "ComplexDoubleStorage"),
            (lambda: torch.ones(48).to(torch.float8_e5m2), "F8_E5M2"),
            (lambda: torch.ones(48).double(), "F64"),
            (lambda: torch.ones(47), "--set"),
        ],
    )
    def test_a_weight_that_cannot_be_used(self, load_error, model, tmp_path, weight, reason):
        torch.save(model.state_dict() | {"transformer.ln_f.weight": weight()}, tmp_path / "model.pt")
        error = load_error(tmp_path, *HEADS)
        assert "'transformer.ln_f.weight'" in error
        assert reason in error

    @pytest.mark.parametrize(
        ("content", "reason"),
        [
            (lambda model: model, "whole object of 'nanogpt.NanoGpt'"),
            (lambda model: {"model": model, "loss": torch.ones(1)}, "model.state_dict()"),
            (lambda model: list(model.parameters()), "no dict of named tensors"),
            (lambda model: {"a": model.state_dict(), "b": model.state_dict()}, "both 'a' and 'b'"),
        ],
    )
    def test_no_state_dict(self, load_error, model, tmp_path, content, reason):
        torch.save(content(model), tmp_path / "model.pt")
        assert reason in load_error(tmp_path)

    def test_a_file_cut_short(self, load_error, model, save, tmp_path):
        save(model.checkpoint(), path := tmp_path / "ckpt.pt")
        whole = path.read_bytes()
        for size in (len(whole) - 1, len(whole) // 2, 900, 20):
            path.write_bytes(whole[:size])
            assert "ckpt.pt is truncated" in load_error(path)

    @pytest.mark.parametrize(
        ("edit", "reason"),
        [
            (lambda entries: entries | {"data/1": b"short"}, "storage '1' has 5 bytes"),
            (lambda entries: {k: v for k, v in entries.items() if k != "data/1"}, "storage '1' is missing"),
            (lambda entries: entries | {"data.pkl": entries["data.pkl"][:-9]}, "pickle ends too early"),
            (lambda entries: entries | {"byteorder": b"big"}, "big-endian"),
            (lambda entries: entries | {"constants.pkl": b""}, "TorchScript"),
            (lambda entries: {"notes.txt": b""}, "has no data.pkl"),
        ],
    )
    def test_a_damaged_archive(self, load_error, model, tmp_path, edit, reason):
        torch.save(model.checkpoint(), tmp_path / "ckpt.pt")
        rezip(tmp_path / "ckpt.pt", edit=edit)
        assert reason in load_error(tmp_path)

    def test_a_changed_pickle_fails_its_checksum(self, load_error, model, tmp_path):
        torch.save(model.checkpoint(), path := tmp_path / "ckpt.pt")
        path.write_bytes(path.read_bytes().replace(b"iter_num", b"iter_nun"))
        assert "data.pkl' fails its checksum" in load_error(path)

    def test_other_kinds_of_file(self, load_error, tmp_path):
        path = tmp_path / "model.pt"
        for content, reason in [
            (b"", "not a PyTorch file"),
            (pickle.dumps({"a": 1}), "not a PyTorch file"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ]:
            path.write_bytes(content)
            assert reason in load_error(path)
        with tarfile.open(path, "w") as archive:
            archive.addfile(tarfile.TarInfo("pickle"))
        assert "tar archive" in load_error(path)


def tiny_transformers_model(kind, **settings):
    torch.manual_seed(0)
    if kind == "gpt2":
        config = transformers.GPT2Config(vocab_size=70, n_embd=24, n_head=3, n_layer=2, n_positions=90)
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "head_dim": 16}
        config = transformers.LlamaConfig(
            vocab_size=70, num_attention_heads=4, num_key_value_heads=2, **sizes, **settings
        )
    config.initializer_range = 0.2
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return model, model(torch.tensor([IDS])).logits[0, -1].detach().numpy()


class TestConfigs:
    def test_shards_beside_a_config(self, logits, load_error, save, tmp_path):
        model, expected = tiny_transformers_model("llama")
        model.config.save_pretrained(tmp_path)
        state = model.state_dict()
        shards = {name: f"pytorch_model-{1 + i % 2:05}-of-00002.bin" for i, name in enumerate(state)}
        for shard in set(shards.values()):
            save({name: state[name] for name in state if shards[name] == shard}, tmp_path / shard)
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
        assert_close(logits(tmp_path), expected)
        (tmp_path / "pytorch_model-00002-of-00002.bin").unlink()
        assert "pytorch_model-00002-of-00002.bin" in load_error(tmp_path)

    def test_a_bare_llama_says_what_to_set(self, telquel, logits, load_error, tmp_path):
        model, expected = tiny_transformers_model("llama")
        torch.save(model.state_dict(), path := tmp_path / "weights.pth")
        assert "--set model_type=" in telquel("inspect", path, check=False).stderr.splitlines()[-1]
        assert "--set num_attention_heads=" in load_error(path, "--set", "model_type=llama")
        settings = ("--set", "model_type=llama", "--set", "num_attention_heads=4")
        assert "--set rope_theta=X --set rms_norm_eps=X" in load_error(path, *settings)
        assert_close(
            logits(path, *settings, "--set", "rope_theta=1e4", "--set", "rms_norm_eps=1e-6"), expected
        )

    def test_norms_named_ln1_and_ln2(self, logits, model, tmp_path):
        state = {
            "_orig_mod." + name.replace("ln_1", "ln1").replace("ln_2", "ln2"): tensor
            for name, tensor in model.state_dict().items()
        }
        torch.save(state, tmp_path / "model_50m.pt")
        assert_close(logits(tmp_path / "model_50m.pt", *HEADS), model.last_logits(IDS))

    def test_a_needed_setting_that_is_saved_as_an_object(self, telquel, logits, model, tmp_path):
        settings = {"n_head": 3, "activation_function": torch.nn.GELU("tanh")}
        torch.save({"model": model.state_dict(), "config": settings}, tmp_path / "model.pt")
        result = telquel("run", tmp_path, "--ids", 1, check=False)
        assert (result.returncode, "--set activation_function=" in result.stderr) == (1, True)
        assert_close(
            logits(tmp_path, "--set", "activation_function=gelu_new"), model.last_logits(IDS, "tanh")
        )

    def test_a_bare_gpt2_needs_only_its_heads(self, logits, load_error, tmp_path):
        model, expected = tiny_transformers_model("gpt2")
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
        assert "--set n_head=" in load_error(tmp_path)
        assert_close(logits(tmp_path, *HEADS), expected)

    def test_a_bare_state_dict_takes_a_tokenizer(self, telquel, model, tmp_path):
        torch.save(model.state_dict(), tmp_path / "model.pt")
        (tmp_path / "chars.pkl").write_bytes(pickle.dumps({"stoi": {c: i for i, c in enumerate(CHARACTERS)}}))
        result = telquel("run", tmp_path, *HEADS, "--tokenizer", tmp_path / "chars.pkl", "-p", "AB", "-n", 5)
        assert result.stdout == "".join(CHARACTERS[i] for i in greedy(model, [4, 5], 5)) + "\n"

    def test_a_config_saved_with_the_weights(self, logits, model, tmp_path):
        torch.save(
            {"model": model.state_dict(), "config": {"n_head": 3, "out": tmp_path}}, tmp_path / "model.pt"
        )
        assert_close(logits(tmp_path), model.last_logits(IDS))

    def test_a_saved_config_keeps_nested_values_and_names_the_rest(self, telquel, logits, tmp_path):
        rope = {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}
        model, expected = tiny_transformers_model("llama", rope_parameters=rope)
        assert abs(expected - tiny_transformers_model("llama")[1]).max() > 0.01
        cycle = []
        cycle += [cycle] * 50
        extras = {"vocab_size": None, "gaps": [1, None], "note": '"\\\n', "out": tmp_path, "cycle": cycle}
        torch.save(
            {"model": model.state_dict(), "config": model.config.to_dict() | extras}, tmp_path / "model.pt"
        )
        assert_close(logits(tmp_path), expected)
        assert "are ignored: 'cycle', 'out';" in telquel("inspect", tmp_path).stderr
        torch.save({"model": NanoGpt().state_dict(), "config": argparse.Namespace()}, tmp_path / "model.pt")
        assert "are ignored: 'config';" in telquel("inspect", tmp_path, *HEADS).stderr


class TestRunFolders:
    @pytest.fixture
    def make(self, model, tmp_path):
        def write(*names):
            for name in names:
                (folder := tmp_path / "run" / name).mkdir(parents=True)
                torch.save(model.state_dict(), folder / "model.pt")
                (folder / "config.json").write_text(json.dumps(ARGUMENTS | {"model_type": "nanogpt"}))
            return tmp_path / "run"

        return write

    def test_the_order_of_preference(self, telquel, make):
        order = [
            "final",
            f"v1-step-{10**30}",
            "step-00000100",
            "v9-step-99",
            "step-0",
            "best",
            "checkpoints/final",
            "checkpoints/step-10",
            "checkpoints/step-9",
            "initial",
        ]
        run = make(*order, "step-7000" + "0" * 30)
        (run / ("step-7000" + "0" * 30) / "config.json").unlink()  # it is still being saved
        for name in order:
            report = telquel("inspect", run).stderr
            assert f"using the checkpoint {run / name}\n" in report
            assert ("untrained" in report) == (name == "initial")
            shutil.rmtree(run / name)

    def test_equal_numbers_go_by_time_and_then_name(self, telquel, make):
        run = make("a-1", "b-01", "c-1")
        for name, time in [("a-1", 9), ("b-01", 9), ("c-1", 8)]:
            os.utime(run / name, (time, time))
        assert "b-01" in telquel("inspect", run).stderr

    def test_every_subcommand_finds_the_checkpoint_and_the_tokenizer(self, telquel, make, tmp_path):
        (folder := make("checkpoints/step-1") / "checkpoints/step-1/tokenizer").mkdir()
        vocabulary = {character: i for i, character in enumerate(CHARACTERS)}
        spec = {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}, "decoder": {"type": "Fuse"}}
        (folder / "tokenizer.json").write_text(json.dumps(spec))
        (tmp_path / "t.jinja").write_text("{{ messages[-1].content }}")
        call = functools.partial(telquel, env={"HOME": tmp_path})
        assert call("tokenize", "~/run", "--text", "AB").stdout == "4,5\n"
        text = call("run", "~/run", "-p", "AB", "-n", 4).stdout
        assert text == "".join(CHARACTERS[i] for i in greedy(NanoGpt(), [4, 5], 4)) + "\n"
        chat = call("chat", "~/run", "--chat-template", tmp_path / "t.jinja", "-n", 4, stdin="AB\n")
        assert chat.stdout == text
        assert "step-1" in call("bench", "~/run", "-p", 2, "-n", 2, "-r", 1).stderr
