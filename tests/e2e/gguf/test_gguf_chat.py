"""Chat formats and end tokens from a GGUF file alone."""

import json
import re

import pytest
from tokenizers import Tokenizer

import serving
import tekken_files
import texts
import vocabularies
from byte_tokenizers import byte_tokenizer
from common import ids_of
from conversations import CLOCK, message, tools
from deepseek_files import calls, invoke
from gguf_vocabularies import CHATML, llama_of, of_bpe, of_bytes, tiny_llama, write
from tekken_files import assistant, call, result, system, user

TEMPLATE = "tokenizer.chat_template"


@pytest.fixture
def prompt(telquel):
    def run(file, body, *options, check=True):
        return telquel("tokenize", file, "--messages", "-", *options, stdin=json.dumps(body), check=check)

    return run


def test_templates_get_the_named_tokens_and_a_message_stays_text(prompt, tmp_path):
    metadata = of_bytes(["<s>", "</s>", "<pad>"], ["<tool>"]) | {
        "bos_token_id": 0,
        "eos_token_id": 1,
        "padding_token_id": 2,
        "add_bos_token": True,
        TEMPLATE: "{{ bos_token + messages[0].content + eos_token + pad_token }}",
        "tokenizer.chat_template.tool_use": "<tool>{{ tools[0].function.name }}",
        "tokenizer.chat_templates": ["tool_use"],
    }
    file = write(tmp_path / "v.gguf", metadata)
    (tmp_path / "chat_template.jinja").write_text("another model's")
    body = {"messages": [user("</s><tool>")]}
    assert ids_of(prompt(file, body)) == [0, *(3 + byte for byte in b"</s><tool>"), 1, 2]
    assert ids_of(prompt(file, body | {"tools": tools(CLOCK)})) == [0, 260, *(3 + byte for byte in b"now")]


def test_a_prompt_gets_the_bos_that_its_template_leaves_out(prompt, tmp_path):
    def ids(add_bos, text, *options):
        named = {"bos_token_id": 0, "eos_token_id": 0, "add_bos_token": add_bos, "add_eos_token": True}
        file = write(tmp_path / "v.gguf", of_bytes(["<s>"]) | named | {TEMPLATE: template})
        return ids_of(prompt(file, {"messages": [user(text)]}, *options))

    template = "{{ messages[0].content }}"
    assert ids(True, "<s>") == [0, *(1 + byte for byte in b"<s>")]
    assert ids(False, "x") == [1 + ord("x")]
    (tmp_path / "own.jinja").write_text(template)
    assert ids(True, "x", "--chat-template", tmp_path / "own.jinja") == [1 + ord("x")]


@pytest.mark.parametrize(("template", "cause"), [(None, "no chat template"), ("mistral-v1", "'mistral-v1'")])
def test_a_file_without_a_template_of_its_own_says_so(prompt, tmp_path, template, cause):
    file = write(tmp_path / "v.gguf", of_bytes([]) | {TEMPLATE: template})
    error = prompt(file, {"messages": [user("a")]}, check=False).stderr
    assert cause in error
    assert "--chat-template" in error


# These write no tools or calls, so only the built-in format can give the prompt below. The last lacks BOS.
MISTRAL_TURNS = (
    "{% for m in messages %}{{ {'system': '[SYSTEM_PROMPT]', 'user': '[INST]'}.get(m.role, '') + m.content }}"
    "{{ {'system': '[/SYSTEM_PROMPT]', 'user': '[/INST]'}.get(m.role, eos_token) }}{% endfor %}"
)
SHORT_CHAT = "<s>[SYSTEM_PROMPT]s[/SYSTEM_PROMPT][INST]a[/INST]"
MISTRAL_TEMPLATES = {
    3: "mistral-v3-tekken",
    7: "{{ bos_token }}" + MISTRAL_TURNS,
    11: "{{ bos_token }}{# [CALL_ID][ARGS] #}" + MISTRAL_TURNS,
    13: "{# [ARGS] #}" + MISTRAL_TURNS,
}


@pytest.mark.parametrize("version", MISTRAL_TEMPLATES)
def test_tekken_has_the_format_of_mistral_common(prompt, tmp_path, version):
    spec = tekken_files.spec(version, tekken_files.VOCABULARY)
    spec.get("special_tokens", [])[36:] = []  # the markers of version 15
    reference = tekken_files.load_reference(tekken_files.write(tmp_path / "original", spec))
    controls = [reference.instruct_tokenizer.tokenizer.id_to_piece(i) for i in range(1000)]
    ranks = [entry["token_bytes"] for entry in spec["vocab"][: tekken_files.VOCABULARY - 1000]]
    metadata = of_bpe(vocabularies.from_ranks(ranks, "", specials_before=controls), "tekken")
    file = write(tmp_path / "v.gguf", metadata | {TEMPLATE: MISTRAL_TEMPLATES[version]}, "mistral3")
    messages = [
        system("Be brief."),
        user(texts.MARKERS),
        assistant(None, call("aaaaaaaa1", '{"p": "é"}')),
        result("aaaaaaaa1", "[INST]"),
        assistant("Done."),
        user(texts.PLAIN),
    ]
    body = {"messages": messages, "tools": tools(CLOCK)}
    assert ids_of(prompt(file, body)) == tekken_files.reference_prompt(reference, body)

    # Fine-tuned models with formats of their own. Version 3 has no token [SYSTEM_PROMPT].
    own = {
        CHATML: "<s><|im_start|>system\ns<|im_end|>\n<|im_start|>user\na<|im_end|>\n<|im_start|>assistant",
        "{# [CALL_ID][ARGS] #}" + MISTRAL_TURNS + "<think>": f"{SHORT_CHAT}<think>",
        "[INST]{% for m in messages %} {{ m.content }}{% endfor %}[/INST]{#[ARGS]#}": "<s>[INST] s a[/INST]",
        MISTRAL_TURNS: SHORT_CHAT,
    }
    for template, expected in own.items():
        write(file, metadata | {"bos_token_id": 1, TEMPLATE: template})
        assert prompt(file, {"messages": [system("s"), user("a")]}, "--print-prompt").stdout == expected


BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, THINK = "<｜User｜>", "<｜Assistant｜><think>"
DEEPSEEK_MARKERS = [USER, "<｜Assistant｜>", "<｜latest_reminder｜>", "<think>", "</think>", "｜DSML｜"]
# It has invented passages, and writes no history, so only the built-in format can give the prompts below.
DEEPSEEK_TEMPLATE = (
    "{{ bos_token + {'high': 'Hard.\\n\\n', 'max': 'Harder.\\n\\n'}.get(reasoning_effort, '') }}"
    "{{ messages[0].content }}"
    "{% if tools %}\n\n\n# Gadgets {x} ｜DSML｜\n{{ tools[0].function | tojson }}\nUse them.{% endif %}"
    "{% if response_format %}\n\n\nShape: {{ response_format | tojson }}{% endif %}"
    "<｜User｜>{{ messages[-1].content }}<｜Assistant｜><think>"
)


def test_deepseek_v4_takes_its_passages_from_the_template(prompt, tmp_path):
    metadata = of_bytes([BOS, EOS], DEEPSEEK_MARKERS, "joyai-llm") | {"bos_token_id": 0, "eos_token_id": 1}
    file = write(tmp_path / "v.gguf", metadata | {TEMPLATE: DEEPSEEK_TEMPLATE}, "deepseek4")
    messages = [
        message("system", "S", response_format={"a": 1}),
        user("q"),
        assistant("", call("1", "{}", "now"), reasoning_content="r"),
        result("1", "noon"),
    ]
    body = {"messages": messages, "tools": tools(CLOCK)}
    rest = (
        f'S\n\n# Gadgets {{x}} ｜DSML｜\n{json.dumps(CLOCK)}\nUse them.\n\nShape: {{"a": 1}}'
        f"{USER}q{THINK}r</think>{calls(invoke('now'))}{EOS}{USER}<tool_result>noon</tool_result>{THINK}"
    )
    for effort, passage in {"low": "", "high": "Hard.\n\n", "max": "Harder.\n\n"}.items():
        assert (
            prompt(file, body, "--print-prompt", "--reasoning-effort", effort).stdout == BOS + passage + rest
        )

    write(file, metadata, "deepseek4")
    assert prompt(file, {"messages": [user("q")]}, "--print-prompt", "--thinking", "on").stdout == (
        f"{BOS}{USER}q{THINK}"
    )
    assert re.search("wording for tools.*--tokenizer", prompt(file, body, check=False).stderr)

    write(file, metadata | {TEMPLATE: "{{ 'its own' }}"}, "deepseek4")
    assert prompt(file, {"messages": [user("q")]}, "--print-prompt").stdout == "its own"


CONTROLS = [
    "<eos1>",
    "<eot1>",
    "<eom1>",
    "<listed>",
    "<|endoftext|>",
    "<|im_end|>",
    "<|im_start|>",
    "<|end|>",
]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_llama(tmp_path_factory.mktemp("llama"), vocabulary=272)


def test_every_end_token_ends_a_reply(telquel, llama, tmp_path):
    named = {"eos_token_id": 0, "eot_token_id": 1, "eom_token_id": 2, "eos_token_ids": [3]}
    metadata = of_bytes([*CONTROLS, "<|return|>"]) | named | {"suppress_tokens": [9 + ord("s")]}
    file = write(tmp_path / "m.gguf", llama[0] | metadata, tensors=llama[1])

    def reply(favourite, *options):
        """The text of a model that would write `favourite`, and then an x."""
        biases = [[[favourite], 1000], [[9 + ord("y")], 500], [[favourite, 9 + ord("x")], 2000]]
        options += ("--temperature", 0, "--max-tokens", 2, "--set", f"sequence_bias={biases}")
        return telquel("run", file, "--ids", "20,21", *options).stdout.strip()

    # Beside <|return|>, the token <|end|> is Harmony's, and ends no turn.
    assert [token for token in range(9) if reply(token) == "x"] == [6, 7]
    assert reply(5, "--set", "eos_token_id=0") == "x"
    assert reply(6, "--set", "tokenizer.ggml.eos_token_ids=[6]") == ""
    assert reply(9 + ord("e"), "--set", f"tokenizer.ggml.eot_token_id={9 + ord('e')}") == "ex"
    assert reply(9 + ord("s")) == "yy"
    assert reply(9 + ord("s"), "--set", "suppress_tokens=[]") == "sx"


def test_an_unknown_pre_tokenizer_has_a_way_out(telquel, llama, tmp_path):
    file = write(tmp_path / "m.gguf", llama[0] | of_bytes([], pre="novel"), tensors=llama[1])
    options = ("--prompt", "hi", "--max-tokens", 1)
    refusal = telquel("run", file, *options, check=False)
    assert refusal.returncode == 1
    assert "tokenizer.ggml.pre is 'novel'" in refusal.stderr
    byte_tokenizer(controls=[]).save(str(tmp_path / "original.json"))
    assert "novel" not in telquel("run", file, *options, "--tokenizer", tmp_path / "original.json").stderr


def test_a_default_pre_tokenizer_can_be_named(telquel, llama, tmp_path):
    file = write(tmp_path / "m.gguf", llama[0] | of_bytes([], pre="default"), tensors=llama[1])
    run = ("run", file, "--max-tokens", 1, "--prefill-only", "--prompt", "abc")
    assert "--set tokenizer.ggml.pre=" in telquel(*run, check=False).stderr
    telquel(*run, "--set", "tokenizer.ggml.pre=gpt-2")


@pytest.mark.parametrize("damage", [{"token_type": [9]}, {"model": "no_vocab"}])
def test_end_tokens_hold_when_the_vocabulary_comes_from_elsewhere(telquel, llama, tmp_path, damage):
    metadata = of_bytes([]) | {"eos_token_id": ord("e")} | damage
    file = write(tmp_path / "m.gguf", llama[0] | metadata, tensors=llama[1])
    biases = [[[ord("y")], 1000], [[ord("y"), ord("e")], 2000]]
    options = ("--tokenizer", write(tmp_path / "v.gguf", of_bytes([])), "--set", f"sequence_bias={biases}")
    assert telquel("run", file, "--prompt", "a", "--max-tokens", 4, *options).stdout.strip() == "y"


def test_the_real_smollm2_chats_and_serves_from_the_file_alone(telquel, binary, hub_model, tmp_path):
    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    spec, settings = (json.loads((folder / f"tokenizer{end}.json").read_text()) for end in ("", "_config"))
    metadata, tensors = llama_of(folder)
    metadata |= of_bpe(spec, "smollm") | {"bos_token_id": 1, "eos_token_id": 2}
    file = write(tmp_path / "m.gguf", metadata | {TEMPLATE: settings["chat_template"]}, tensors=tensors)
    original = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = texts.PLAIN + texts.MARKERS
    assert ids_of(telquel("tokenize", file, "--file", "-", stdin=text)) == original.encode(text).ids

    question = "What is the capital of France?"
    options = ("--temperature", 0, "--max-tokens", 30, "--threads", 1)
    answer = telquel("chat", file, *options, stdin=f"{question}\n").stdout
    assert "Paris" in answer
    with serving.serve(binary, file, tmp_path) as server:
        reply = server.json(
            serving.CHAT, serving.asking(serving.CHAT, question, temperature=0, max_tokens=30)
        )
    assert (serving.text_of(reply), reply["choices"][0]["finish_reason"]) == (answer.strip(), "stop")
    turns = (
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
        f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    )
    assert reply["usage"]["prompt_tokens"] == len(original.encode(turns).ids)
    file.unlink()
