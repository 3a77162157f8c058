"""The locale changes nothing. Turkish has a decimal comma, its own months, and a dotless lower-case I."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import small_model
import telquel as package
from bench.checkpoints import write_checkpoint
from bench.schemes import SCHEMES
from reference.edits import edit_config

LOCALE = "tr_TR.ISO-8859-9"  # which compiles several times as fast as UTF-8
HOST = """
import json, locale, sys
import telquel

locale.setlocale(locale.LC_ALL, "")
model = telquel.Model(sys.argv[1], threads=1, context=512, overrides={"rope_theta": 50.25})
tool = {"type": "function", "function": {"name": "f", "parameters": {"minimum": 0.5, "maximum": 2.5e-7}}}
prompt = model.tokenizer.encode_chat("hi", tools=[tool], variables={"x": 1234.5})
print(json.dumps({
    "point": locale.localeconv()["decimal_point"],
    "prompt": model.tokenizer.decode(prompt),
    "logits": model.logits([1, 2, 3]).tolist(),
    "sampled": model.generate([1], max_tokens=20, seed=1, min_p=0.125).text,
    "number": model.generate([1], seed=1, json_schema={"enum": [1234.5]}).text,
}))
"""
TEMPLATE = (
    "{{ x }} {{ x + 0.25 }} {{ '%.2f' % x }} {{ '1.5' | float * 3 }} {{ 'TITLE' | lower }} "
    "{{ tools[0].function.parameters | tojson }} {{ strftime_now('%B') }}"
)
MONTHS = "January February March April May June July August September October November December"


@pytest.fixture(scope="module")
def turkish(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", folder / LOCALE], check=True)
    return {"LOCPATH": str(folder), "LC_ALL": LOCALE}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = small_model.write(tmp_path_factory.mktemp("locale"))
    write_checkpoint(small_model.CONFIG, folder, shards=2, scheme=SCHEMES["fp8"])
    with edit_config(folder) as config:
        config["quantization_config"]["activation_scheme"] = "STATIC"
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def test_in_the_command(telquel, model, turkish):
    run = ("run", model, "--ids", "1,2", "-n", 9, "--seed", 1, "--temperature", "1.5", "--topk", 2)
    for command in (
        (*run, "--set", "rope_theta=50.25", "--oracle", "/dev/stdout"),
        ("perplexity", model, "--file", "-"),
    ):
        plain = telquel(*command, stdin="some text", env={"LC_ALL": "C"}).stdout
        assert telquel(*command, stdin="some text", env=turkish).stdout == plain
    refusal = telquel(*run, "--top-p", "0,5", env=turkish, check=False)
    assert "--top-p must be a number" in refusal.stderr


def test_in_a_host_that_has_set_its_own(model, turkish):
    def results(settings):
        env = os.environ | settings | {"PYTHONPATH": str(Path(package.__file__).parents[1])}
        return json.loads(subprocess.check_output([sys.executable, "-c", HOST, model], env=env))

    plain, local = results({"LC_ALL": "C"}), results(turkish)
    assert (plain.pop("point"), local.pop("point")) == (".", ",")
    numbers, month = local.pop("prompt").rsplit(" ", 1)
    assert numbers == '1234.5 1234.75 1234.50 4.5 title {"minimum": 0.5, "maximum": 2.5e-07}'
    assert month in MONTHS.split()
    assert local["number"].strip() == "1234.5"
    assert local.items() <= plain.items()
