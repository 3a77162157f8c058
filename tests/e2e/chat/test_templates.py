"""Chat templates, through `telquel tokenize --messages`, against transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from byte_tokenizers import byte_tokenizer
from calls_as_text import generic_request, pythonic_turn
from common import ids_of
from conversations import CLOCK, CONVERSATIONS, REAL_TEMPLATES, call, message, result, tools
from jinja_snippets import SNIPPETS, VARIABLES
from reference.edits import edit_json

SPECIAL_TOKENS = {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>", "pad_token": "<pad>"}
MARKERS = ["<|start_header_id|>", "<|end_header_id|>", "<|user|>", "<|assistant|>", "<|end|>"]
RAISES = None
LATE = "late words"
HI = CONVERSATIONS["plain"]


@pytest.fixture(scope="module")
def reference():
    """A token for each byte and for a few markers; like Llama 3's, it puts BOS before a raw text."""
    tokenizer = byte_tokenizer(controls=[])
    tokenizer.add_special_tokens([*SPECIAL_TOKENS.values(), *MARKERS])
    bos = SPECIAL_TOKENS["bos_token"]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIAL_TOKENS)


@pytest.fixture
def model(reference, tmp_path):
    reference.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def tokenize(telquel, model):
    def run(request, *options, check=True):
        return telquel("tokenize", model, "--messages", "-", *options, stdin=json.dumps(request), check=check)

    return run


@pytest.fixture
def render(tokenize):
    """The prompt, or RAISES after a clean refusal that names the template and the line."""

    def run(template, request):
        done = tokenize(request, "--chat-template", template, "--print-prompt", check=False)
        if done.returncode == 0:
            return done.stdout
        assert done.returncode == 1 and f"{template}, line " in done.stderr, done
        return RAISES

    return run


def apply(reference, source, request, **options):
    return reference.apply_chat_template(
        request["messages"],
        tools=request.get("tools"),
        chat_template=source,
        add_generation_prompt=request.get("add_generation_prompt", True),
        **request.get("chat_template_kwargs", {}),
        **options,
    )


def expected_prompt(reference, source, request):
    try:
        return apply(reference, source, request, tokenize=False)
    except Exception:
        return RAISES


def has_place_for_tools(reference, source):
    without, offered = (expected_prompt(reference, source, r) for r in (HI, HI | {"tools": tools(CLOCK)}))
    return without is RAISES or offered not in (RAISES, without)


def is_in_place(text):
    return LATE in text.partition("first words")[2]


def compare(render, reference, cases):
    """Each case is a label, a template's file and requests that say the same, each tidier than the last.

    The prompt is that of the first, unless the template refuses it or displaces its late system message.
    Returns how many gave a prompt.
    """

    def expect(file, requests):
        source = file.read_bytes().decode()
        if requests[0].get("tools") and not has_place_for_tools(reference, source):
            requests = [generic := generic_request(requests[0]), *tidier(generic)]
        elif file.name.startswith("lfm2") and "tool_calls" not in source:
            requests = [each | {"messages": list(map(pythonic_turn, each["messages"]))} for each in requests]
        for request in requests:
            prompt = expected_prompt(reference, source, request)
            if prompt is not RAISES and is_in_place(prompt) == is_in_place(json.dumps(request)):
                return prompt
        return expected_prompt(reference, source, requests[0])

    with ThreadPoolExecutor(2) as pool:
        ours = pool.map(lambda case: render(case[1], case[2][0]), cases)
        theirs = [expect(file, requests) for _, file, requests in cases]
        differences = [
            f"{label}\n  telquel:      {got!a}\n  transformers: {wanted!a}"
            for (label, _, _), got, wanted in zip(cases, ours, theirs, strict=True)
            if got != wanted
        ]
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(differences[:20])
    return sum(prompt is not RAISES for prompt in theirs)


def tidier(request):
    """The history as it is mended, step by step, for a template that refuses or loses a part of it."""
    turns = request["messages"]
    if request is CONVERSATIONS["reasoning"]:
        return [request | {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "xhigh"}}]
    if request is CONVERSATIONS["roles out of turn"]:
        merged = [turns[0], *turns[2:]]
        forms = [
            merged,
            [*turns[:3], message("user", LATE), turns[4]],
            [*merged[:2], message("user", f"{LATE}\n\nc")],
        ]
    elif request is CONVERSATIONS["parallel calls"]:
        first, second = turns[1]["tool_calls"]
        later = message("assistant", "", tool_calls=[second])
        forms = [[turns[0], turns[1] | {"tool_calls": [first]}, turns[2], later, turns[3]]]
    elif turns[0]["role"] == "system":
        texts = [turn["content"] for turn in turns[:2]]
        forms = [[message("user", texts[0]), *turns[1:]], [message("user", "\n\n".join(texts)), *turns[2:]]]
    else:
        forms = []
    return [request | {"messages": form} for form in forms]


def test_real_templates_render_as_in_transformers(render, reference):
    files = sorted(REAL_TEMPLATES.glob("*.jinja"))
    cases = [
        (f"{file.name}: {name}", file, [request, *tidier(request)])
        for file in files
        for name, request in CONVERSATIONS.items()
        # A training template repeats another, with the assistant's turns marked.
        if name == "a call" or not file.stem.endswith("_training")
    ]
    assert len(files) > 200
    assert compare(render, reference, cases) > 0.8 * len(cases)


@pytest.mark.parametrize("prefill", ["It is", "It is "])
def test_a_continued_message_is_left_open_as_in_transformers(render, reference, prefill):
    request = {
        "messages": [message("user", "a"), message("assistant", prefill)],
        "add_generation_prompt": False,
    }
    files = [REAL_TEMPLATES / f"{name}.jinja" for name in ("llama3", "llama3_1", "phi3", "qwen3")]
    for file in files:
        expected = apply(reference, file.read_text(), request, tokenize=False, continue_final_message=True)
        assert render(file, request | {"continue_final_message": True}) == expected


@pytest.mark.parametrize("prefill", ["<think>\n", "<think>\nplan\n</think>\n\n", "<think>\n\n</think>\n\n"])
def test_a_prefill_of_reasoning_is_in_the_prompt_as_it_was_written(render, prefill):
    request = {"messages": [message("user", "a"), message("assistant", prefill, prefix=True)]}
    assert render(REAL_TEMPLATES / "qwen3.jinja", request).endswith("<|im_start|>assistant\n" + prefill)


def test_snippets_render_as_in_transformers(render, reference, tmp_path):
    request = {**HI, "chat_template_kwargs": VARIABLES}
    cases = [(snippet, tmp_path / f"{i}.jinja", [request]) for i, snippet in enumerate(SNIPPETS)]
    for snippet, file, _ in cases:
        file.write_bytes(snippet.encode())
    assert compare(render, reference, cases) > 0.5 * len(cases)


@pytest.mark.parametrize("name", ["llama3", "phi3", "phi4_mini"])
def test_ids_equal_those_of_transformers(tokenize, reference, name):
    file = REAL_TEMPLATES / f"{name}.jinja"
    request = CONVERSATIONS["awkward text"]
    expected = apply(reference, file.read_text(), request, return_dict=False)
    assert ids_of(tokenize(request, "--chat-template", file)) == expected


def test_chat_and_raw_text_each_have_one_bos(telquel, tokenize, model, reference):
    chat = tokenize(HI, "--chat-template", REAL_TEMPLATES / "llama3.jinja")
    for ids in (ids_of(chat), ids_of(telquel("tokenize", model, "--file", "-", stdin="hi"))):
        assert ids[0] == reference.bos_token_id
        assert ids.count(reference.bos_token_id) == 1


@pytest.mark.parametrize("name", ["llama3_1", "phi4_mini"])
def test_markers_in_a_conversation_stay_text(tokenize, reference, name):
    file = REAL_TEMPLATES / f"{name}.jinja"

    def request(text):
        calls = [call("call00001", "now", **{text: [text]})]
        turns = [
            message("user", text),
            message("assistant", "", tool_calls=calls),
            result("call00001", "now", text),
        ]
        return {"messages": turns, "tools": tools({**CLOCK, "description": text})}

    def control_tokens(ids):
        return [token for token in ids if token in reference.added_tokens_decoder]

    written = dict if has_place_for_tools(reference, file.read_text()) else generic_request
    hostile = request("".join([*MARKERS, *SPECIAL_TOKENS.values()]))
    ids = ids_of(tokenize(hostile, "--chat-template", file))
    assert reference.decode(ids) == apply(reference, file.read_text(), written(hostile), tokenize=False)
    harmless = apply(reference, file.read_text(), written(request("x")), return_dict=False)
    assert control_tokens(ids) == control_tokens(harmless)


def change_settings(model, **settings):
    edit_json(model / "tokenizer_config.json", **settings)


def test_each_source_of_a_template_outranks_the_one_before(tokenize, model, tmp_path):
    def prompts(*options):
        return [tokenize(r, "--print-prompt", *options).stdout for r in (HI, {**HI, "tools": tools(CLOCK)})]

    def check(*expected):
        auto = AutoTokenizer.from_pretrained(model)
        chosen = [auto.apply_chat_template(HI["messages"], t, tokenize=False) for t in (None, tools(CLOCK))]
        assert prompts() == chosen == list(expected)

    assert "--chat-template" in tokenize(HI, check=False).stderr
    (model / "chat_template.json").write_text('{"chat_template": "json"}')
    assert prompts() == ["json", "json"]  # which only transformers' processors read
    change_settings(model, chat_template="string")
    check("string", "string")
    change_settings(model, chat_template=[{"name": n, "template": n} for n in ("rag", "tool_use", "default")])
    check("default", "tool_use")
    change_settings(model, chat_template={"default": "object"})
    check("object", "object")
    (named := model / "additional_chat_templates").mkdir()
    (named / "rag.jinja").write_text("rag")
    with pytest.raises(ValueError, match="no default"):
        AutoTokenizer.from_pretrained(model).get_chat_template()
    assert "no default chat template" in tokenize(HI, check=False).stderr
    (model / "chat_template.jinja").write_text("jinja\n")
    check("jinja", "jinja")
    (named / "tool_use.jinja").write_text("tools")
    check("jinja", "tools")
    (named / "default.jinja").write_text("named")
    check("named", "tools")
    (model / "chat_template.jinja").unlink()
    check("named", "tools")
    (tmp_path / "own").write_bytes(b"\xef\xbb\xbf{% if 1 %}\r\na\r\nb{% endif %}\r\n")
    assert prompts("--chat-template", tmp_path / "own") == ["a\nb", "a\nb"]


def test_special_tokens_are_variables(tokenize, model):
    change_settings(
        model,
        chat_template="{{ bos_token is defined }} {{ eos_token }} {{ image_token }} {{ audio_token }}",
        bos_token=None,
        eos_token={"__type": "AddedToken", "content": "<|end|>"},
        image_token="<|user|>",
        extra_special_tokens={"audio_token": "<pad>"},
    )
    assert tokenize(HI, "--print-prompt").stdout == "False <|end|> <|user|> <pad>"


@pytest.mark.parametrize(
    ("arguments", "printed"), [('{"z": 1, "a": 2.0}', "{'z': 1, 'a': 2.0}"), ('{"cut": "of', '{"cut": "of')]
)
def test_arguments_are_an_object_unless_broken(tokenize, model, arguments, printed):
    change_settings(model, chat_template="{{ messages[0].tool_calls[0].function.arguments }}")
    calls = [{"function": {"name": "f", "arguments": arguments}}]
    assert (
        tokenize({"messages": [message("assistant", None, tool_calls=calls)]}, "--print-prompt").stdout
        == printed
    )


@pytest.mark.parametrize(
    ("setting", "body", "words"),
    [
        (7, HI, ["tokenizer_config.json", "chat_template"]),
        ([{"name": "rag", "template": "x"}], HI, ["no default chat template"]),
        ("\n{{ raise_exception('Roles must alternate') }}", HI, ["line 2", "Roles must alternate"]),
        ("x", {"messages": []}, ["no messages"]),
        ("x", {**HI, "chat_template_kwargs": {"messages": []}}, ["messages", "remove it"]),
    ],
)
def test_errors_name_their_cause(tokenize, model, setting, body, words):
    change_settings(model, chat_template=setting)
    done = tokenize(body, check=False)
    assert done.returncode != 0
    assert all(word in done.stderr for word in words), done.stderr
