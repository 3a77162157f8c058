"""No name in a model's files, or from a hub, leads out of the model's folder or the cache.

Each name points at a file that is there and would serve, so only the check on the name can refuse it.
"""

import json
import pickle
import zipfile

import pytest
from safetensors.numpy import load_file

from bench.checkpoints import write_checkpoint
from mock_hub import MockHub

CONFIG = {"model_type": "gpt2", "vocab_size": 8, "n_embd": 8, "n_head": 1, "n_layer": 1, "n_positions": 8}
WEIGHTS = "model.safetensors"


@pytest.fixture
def outside(tmp_path):
    return write_checkpoint(CONFIG, tmp_path / "outside")


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model/sub").mkdir(parents=True)
    (tmp_path / "model/config.json").write_text(json.dumps(CONFIG))
    return tmp_path / "model"


def files_under(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("index", [WEIGHTS, "pytorch_model.bin"])
@pytest.mark.parametrize("way", ["../outside", "sub/../../outside", "{outside}", "/{outside}"])
def test_an_index(telquel, model, outside, index, way):
    def inspect(shard):
        (model / f"{index}.index.json").write_text(
            json.dumps({"weight_map": {"transformer.wte.weight": shard}})
        )
        return telquel("inspect", model, check=False)

    (model / "sub" / WEIGHTS).write_bytes((outside / WEIGHTS).read_bytes())
    assert inspect(f"sub/{WEIGHTS}").returncode == 0
    result = inspect(f"{way.format(outside=outside)}/{WEIGHTS}")
    assert result.returncode == 1
    assert "not a file in the model's folder" in result.stderr


def pickled(value):
    """The instructions that push plain data."""
    return pickle.dumps(value, 2)[2:-1]


def state_dict(tensors, folder):
    """As torch.save writes one, but each storage's key is `folder` and then the tensor's name."""
    items = b""
    for name, values in tensors.items():
        storage = (
            b"("
            + pickled("storage")
            + b"ctorch\nFloatStorage\n"
            + pickled(folder + name)
            + pickled("cpu")
            + pickled(values.size)
            + b"tQ"
        )
        view = pickled(0) + pickled(values.shape) + pickled(tuple(step // 4 for step in values.strides))
        items += pickled(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"\x89}tR"
    return b"}(" + items + b"u"


@pytest.mark.parametrize("way", ["../outside/", "../../../outside/", "{outside}/"])
def test_a_zip(telquel, tmp_path, model, outside, way):
    way, tensors = way.format(outside=outside), load_file(outside / WEIGHTS)
    with zipfile.ZipFile(model / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02" + state_dict(tensors, way) + b".")
    for name, values in tensors.items():
        (outside / name).write_bytes(values.tobytes())
    generate = ("run", model, "--ids", 1, "--max-tokens", 4)
    result = telquel(*generate, cwd=model, check=False)
    assert result.returncode == 1
    assert "storage" in result.stderr

    # As the name of an entry it is only a name, since nothing is unpacked.
    with zipfile.ZipFile(model / "model.pt", "a", zipfile.ZIP_DEFLATED) as archive:
        for name, values in tensors.items():
            archive.writestr(f"model/data/{way}{name}", values.tobytes())
            (outside / name).unlink()
        archive.writestr(f"{way}planted", b"text")
    before = files_under(tmp_path)
    assert telquel(*generate, cwd=model).stdout == telquel("run", outside, *generate[2:]).stdout
    assert files_under(tmp_path) == before


@pytest.mark.parametrize(
    ("dataset", "is_found"), [("letters", True), ("../../outside", False), ("{outside}", False)]
)
def test_a_nanogpt_dataset(telquel, model, outside, dataset, is_found):
    for folder in (outside, model / "data/letters"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "meta.pkl").write_bytes(pickle.dumps({"stoi": {"a": 5}}))
    arguments = {"n_layer": 1, "n_head": 1, "n_embd": 8, "block_size": 8, "vocab_size": 8}
    settings = (
        pickled("model_args")
        + pickled(arguments)
        + pickled("config")
        + pickled({"dataset": dataset.format(outside=outside)})
    )
    tensors = load_file(outside / WEIGHTS)
    with zipfile.ZipFile(model / "ckpt.pt", "w") as archive:
        archive.writestr(
            "ckpt/data.pkl", b"\x80\x02}(" + pickled("model") + state_dict(tensors, "") + settings + b"u."
        )
        for name, values in tensors.items():
            archive.writestr(f"ckpt/data/{name}", values.tobytes())
    result = telquel("tokenize", model, "--text", "a", cwd=model, check=False)
    assert (result.stdout, "meta.pkl was not found" in result.stderr) == (
        ("5\n", False) if is_found else ("", True)
    )


@pytest.mark.parametrize("command", [("run", "--ids", 1), ("inspect",)], ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("name", "is_wanted"),
    [
        ("additional_chat_templates/../../../../../planted.jinja", True),
        ("encoding/encoding/../../../../../../planted.py", True),
        ("../../../../config.json", False),
        ("{root}/config.json", False),
    ],
)
def test_a_hubs_listing(telquel, tmp_path, outside, command, name, is_wanted):
    files = {path.name: path.read_bytes() for path in outside.iterdir()}
    name, cache, before = name.format(root=tmp_path), tmp_path / "cache", files_under(tmp_path)
    with MockHub() as hub:
        hub.publish("acme/tiny", files | {name: b"text"})
        result = telquel(
            command[0],
            "acme/tiny",
            *command[1:],
            env=hub.environment(cache) | {"HF_TOKEN": None},
            check=False,
        )
    assert hub.files_asked_for() <= set(files)
    assert (result.returncode, name in result.stderr) == ((1, True) if is_wanted else (0, False)), (
        result.stderr
    )
    places = (cache / "models--acme--tiny", cache / ".locks", cache / "CACHEDIR.TAG")
    assert [
        path for path in files_under(tmp_path) - before if not any(map(path.is_relative_to, places))
    ] == []
