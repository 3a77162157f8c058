"""Constrained decoding, with the jsonschema package as the judge."""

import ipaddress
import itertools
import json
import random
import re
from fractions import Fraction

import jsonschema
import pydantic
import pytest

import replies
import tekken_files
from bench.checkpoints import write_checkpoint
from reference.cases import LLAMA
from schemas import (
    DRAFT_4,
    DRAFT_7,
    SCHEMAS,
    SUM,
    Owner,
    integer,
    jumble,
    nested,
    number,
    parse,
    record,
    string,
    unique,
    validate,
)

ROUNDS = 1500
PERSON = record(
    name=string(maxLength=12),
    age=integer(minimum=1, maximum=120),
    born=string(format="date"),
    likes={"type": "array", "items": {"enum": ["tea", "chess"]}, "maxItems": 3},
)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return replies.small_vocabulary(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def tool(binary, vocabulary):
    with replies.Tool(binary, vocabulary.folder) as running:
        yield running


@pytest.fixture(scope="module")
def allows(tool, vocabulary):
    return lambda schema, text: tool.ask(schema=json.dumps(schema), ids=vocabulary.encode(text))["allowed"]


@pytest.fixture(scope="module")
def draw(tool, vocabulary):
    def run(schema, count):
        options = {"schema": json.dumps(schema), "limit": 1500, "favoured": vocabulary.closers}
        answers = [tool.ask(seed=seed, **options) for seed in range(count)]
        texts = [vocabulary.text(answer["ids"]) for answer in answers if answer["ended"]]
        assert len(texts) > count / 2
        return texts

    return run


@pytest.mark.parametrize("name", SCHEMAS)
def test_random_replies_satisfy_the_schema(draw, name):
    for text in draw(SCHEMAS[name][0], 25):
        validate(parse(text), SCHEMAS[name][0])
        if name == "pydantic":
            Owner.model_validate_json(text)


@pytest.mark.parametrize("name", SCHEMAS)
def test_valid_values_are_allowed_in_the_usual_layouts(allows, name):
    schema, values = SCHEMAS[name]
    layouts = [{}, {"ensure_ascii": False, "indent": 2}, {"separators": (",", ":")}, {"indent": "\t"}]
    for value, layout in itertools.product(values, layouts):
        validate(value, schema)
        assert allows(schema, json.dumps(value, **layout)), (value, layout)


def test_keys_come_in_any_order_and_each_once(allows):
    schema = {
        "properties": {"end_line": integer(), "start_line": integer(), "end": integer()},
        "required": ["end"],
    }
    for size in range(5):
        for keys in itertools.product(schema["properties"], repeat=size):
            text = "{" + ", ".join(f'"{key}": 3' for key in keys) + "}"
            assert allows(schema, text) == ("end" in keys and len(set(keys)) == size), text


def test_many_required_keys_come_in_any_order(allows):
    keys = [f"key{i}" for i in range(300)]
    schema = record(**dict.fromkeys(keys, integer()))
    random.Random(0).shuffle(keys)
    assert [allows(schema, json.dumps(dict.fromkeys(some, 1))) for some in (keys, keys[1:])] == [True, False]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({}, '{"a": {"a": 1}, "ab": 2, "": 3}', '{"a": 1, "b": 2, "a": 3}'),
        ({}, '{"é": 1, "/": 2}', '{"é": 1, "\\u00e9": 2}'),
        ({"patternProperties": {"^x.$": {}}}, '{"xa": 1, "xb": 2}', '{"xa": 1, "xa": 2}'),
        (unique(string()), '["/", "a", "a/"]', '["/", "\\/"]'),
        (unique(integer()), "[1, 10, 0]", "[0, -0]"),
        (unique(number()), "[1, 1.05]", "[1, 1.0]"),
        (unique({}), '[{"a": 1}, {"a": true}, [1], 1]', '[{"a": 1, "b": 2}, {"b": 2, "a": 1}]'),
        (
            unique(record(a=integer(), b=integer())),
            '[{"a": 1, "b": 2}, {"a": 1, "b": 3}]',
            '[{"a": 1, "b": 2}, {"a":1, "b": 2}]',
        ),
    ],
)
def test_no_spelling_repeats_a_key_or_a_unique_item(allows, schema, good, bad):
    assert [allows(schema, good), allows(schema, bad)] == [True, False]


def test_unique_items_outlive_the_matchers_memory(allows):
    items = [f"item {i}" for i in range(400)]
    assert [allows(unique(string()), json.dumps([*items, last])) for last in ("item", "item 7")] == [
        True,
        False,
    ]


def test_many_conditions_are_kept_exactly(allows):
    kinds = [f"kind{i}" for i in range(30)]
    schema = record(kind={"enum": kinds}, size=integer())
    schema["allOf"] = [
        {"if": {"properties": {"kind": {"const": kind}}}, "then": {"properties": {"size": {"const": i}}}}
        for i, kind in enumerate(kinds)
    ]
    for i, size in itertools.product((0, 14, 29), repeat=2):
        assert allows(schema, json.dumps({"size": size, "kind": kinds[i]})) == (i == size)


FIELD_TYPES = [
    set[int],
    frozenset[str],
    set[tuple[int, bool]],
    Fraction,
    re.Pattern,
    ipaddress.IPv4Interface,
    ipaddress.IPv6Interface,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
    pydantic.IPvAnyInterface,
    pydantic.IPvAnyNetwork,
    pydantic.UUID1,
    pydantic.UUID5,
    pydantic.UUID7,
    pydantic.Base64UrlBytes,
]


@pytest.mark.filterwarnings("ignore:Possible set:FutureWarning")
@pytest.mark.parametrize("kind", FIELD_TYPES, ids=range(len(FIELD_TYPES)))
def test_pydantic_reads_what_is_written_for_its_types(draw, kind):
    adapter = pydantic.TypeAdapter(kind)
    for text in draw(adapter.json_schema(), 10):
        validate(parse(text), adapter.json_schema())
        adapter.validate_json(text)


def test_random_schemas_are_obeyed_or_refused(tool, vocabulary):
    judged = 0
    for seed in range(ROUNDS):
        schema = jumble(random.Random(seed // 3))
        answer = tool.ask(schema=json.dumps(schema), seed=seed, limit=300, favoured=vocabulary.closers)
        if answer.get("ended"):
            judged += 1
            validate(parse(vocabulary.text(answer["ids"])), schema)
        assert re.search("^$|allows no value", answer.get("error", "")), schema
    assert judged > ROUNDS * 0.75


def test_bounds_are_exact(allows):
    bounds = [-100, -9.95, -1, -0.05, 0, 0.5, 1, 10, 99.5]
    texts = "-101 -100 -10 -9.950 -9.9 -1 -0.051 -0.05 -0.04 0 0.0 0.49 0.5 0.501 1 1.0 9 10 99 99.5 100"
    for bound, text in itertools.product(bounds, texts.split()):
        for keyword in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
            schema = number(**{keyword: bound})
            assert allows(schema, text) == jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))
    assert allows(number(minimum=0), "1e-05")
    assert not allows(number(exclusiveMaximum=1), "0.99999999999999999")  # which rounds to 1
    assert [allows(integer(minimum=1, exclusiveMinimum=True), text) for text in "12"] == [False, True]


@pytest.mark.parametrize("divisor", ["3", "0.25", "0.01", "1.5"])
def test_multiples_are_exact(draw, allows, divisor):
    schema = number(multipleOf=json.loads(divisor), minimum=-50, maximum=50)
    assert all(Fraction(text) % Fraction(divisor) == 0 for text in draw(schema, 20))
    assert allows(schema, "-4.5" if divisor != "3" else "-9")


def test_patterns_mean_what_they_mean_to_python(allows):
    patterns = [
        r"a|^b$",
        r"^(a*b)?c{2,}$",
        r"^[^a-b]?(?:a|bc){1,2}",
        r"^(?=.*a)(?!.*b$).{2,3}$",
        r"^$|c{,1}a$",
        r"(^a|b)+c",
        r"a(?=b|$)|^(?!^a)c(?!.*a)",
        r"^((?!ab).)+(?=c(?!c))",
    ]
    texts = ["".join(letters) for size in range(5) for letters in itertools.product("abc", repeat=size)]
    for pattern, text in itertools.product(patterns, texts):
        assert allows(string(pattern=pattern), f'"{text}"') == bool(re.search(pattern, text)), (pattern, text)


def test_a_pattern_is_avoided_as_every_validator_reads_it(allows):
    schema = string(**{"not": {"pattern": r"^\w.$"}})
    texts = ["-a", "abc", "ab", "éb", "a\r", "ab\n"]
    assert [allows(schema, json.dumps(text)) for text in texts] == [
        not re.search(r"^\w.$", text) for text in texts
    ]


def test_unicode_categories(allows):
    schema = string(pattern=r"^\p{Lu}[\p{L}\P{N}]$")
    assert [allows(schema, f'"{text}"') for text in ("É中", "É-", "é中", "É٣")] == [True, True, False, False]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", "2024-02-29T23:59:59.5+05:30", "2023-02-29T23:59:59Z"),
        ("time", "00:00:00Z", "24:00:00Z"),
        ("duration", "P1Y2MT3H", "P1H"),
        ("hostname", "a-1.example", "-a.example"),
        ("uri", "https://example.com:80/a%20b?c=d#e", "example.com/a"),
        ("uri-reference", "../a#b", "a b"),
        ("json-pointer", "/a~1b/0", "/a~2"),
        ("base64", "aGk=", "aGk"),
        ("regex", "^(a|[a-f]{2})+$", "(a"),
        ("uri-template", "/a/{b}{?c,d*}", "/a/{b"),
        ("relative-json-pointer", "1/a", "/a"),
        ("ipv4network", "10.128.0.0/9", "10.128.0.0/8"),
        ("name-email", "Ada King <ada@example.com>", "Ada King"),
    ],
)
def test_formats(allows, name, good, bad):
    assert allows(string(format=name), f'"{good}"')
    assert not allows(string(format=name), f'"{bad}"')


@pytest.mark.parametrize(
    "text",
    [
        "\n" * 3 + "1",
        "[  1]",
        "[\n" + " " * 65 + "1]",
        "1 ",
        "1" * 21,
        "01",
        "[" * 33 + "]" * 33,
        '"\\ud800"',
        '"\n"',
    ],
)
def test_space_digits_and_nesting_come_to_an_end(allows, text):
    assert not allows({}, text)


def test_a_long_counted_string_outlives_the_matchers_memory(allows):
    schema = {"items": string(minLength=6000, maxLength=6000)}
    assert [allows(schema, json.dumps(["é" * size])) for size in (6000, 6001)] == [True, False]


def chain(length, link):
    definitions = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$defs": definitions | {str(length): integer()}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={"$dynamicRef": "#a"}), "#/properties/a/$dynamicRef"),
        ({"dependencies": {"a": "b"}}, "#/dependencies must be an object of schemas"),
        ({"oneOf": [integer(), integer()]}, "allows no value"),
        # Draft 4 has no const, and up to draft 7 a $ref hides what is beside it, so no value fails these.
        ({"$schema": DRAFT_4, "oneOf": [{"const": 1}, {"const": 2}]}, "allows no value"),
        (
            {"$schema": DRAFT_7, "not": {"$ref": "#/$defs/a", "type": "null"}, "$defs": {"a": {}}},
            "allows no value",
        ),
        (unique({"type": "boolean"}, minItems=3), "allows no value"),
        ({"propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3}, "allows no value"),
        ({"not": {"$ref": "#"}}, "refers to itself"),
        (string(pattern=r"(a)\1"), "#/pattern has a backreference"),
        (string(pattern="(?<=a)b"), "#/pattern has a lookbehind"),
        (string(pattern="(a"), "#/pattern has an unmatched ("),
        ({"type": "str"}, "#/type must be null, boolean"),
        ({"required": "a"}, "#/required must be a list of strings"),
        (string(maxLength=-1), "#/maxLength must be a whole number"),
        (number(multipleOf=0), "#/multipleOf must be more than 0"),
        ({"$ref": "other.json"}, "#/$ref is 'other.json'"),
        ({"anyOf": [string(), {"$ref": "#"}]}, "refers to itself"),
        ([], "must be an object"),
        ({"name": "a", "schema": string()}, "#/schema is no keyword"),
        (integer(minimum=2, maximum=1), "allows no value"),
        (record(a={"$ref": "#"}), "allows no value"),
        (string(pattern="^(aa)+$", minLength=3, maxLength=3), "allows no value"),
        (string(pattern="a.{40}$"), "#/pattern is too intricate"),
        (string(pattern="((a{1000}){1000}){1000}"), "#/pattern is too intricate"),
        (string(pattern="(" * 5000), "nested too deeply"),
        (string(minLength=10**30), "too large"),
        ({"allOf": [{"anyOf": [{"minimum": 0}, {"minimum": 0}]}] * 40}, "too large"),
        ({"allOf": [{"anyOf": [{}]}] * 5000}, "too large"),
        (chain(5000, lambda rest: rest), "through too many others"),
    ],
)
def test_refusals_name_the_cause(tool, schema, words):
    assert words in tool.ask(schema=json.dumps(schema), ids=[])["error"]


def test_large_schemas_are_taken(allows):
    assert allows(SUM, json.dumps(nested(32, 1)))  # 2 ** 32 readings, if they were kept apart
    assert allows({"enum": [f"item {i}" for i in range(10000)]}, '"item 9999"')
    assert allows({"properties": {f"key{i}": string() for i in range(2000)}}, '{"key7": "", "key1999": ""}')
    assert allows(chain(30, lambda rest: {"items": [rest, rest]}), "[" * 30 + "1" + "]" * 30)


@pytest.fixture(scope="module")
def gpt2(hub_model):
    return hub_model("openai-community/gpt2", ["*config.json", "model.safetensors", "tokenizer.json"])


def test_a_real_model_obeys_with_and_without_speculation(telquel, gpt2, tmp_path):
    (tmp_path / "person.json").write_text(json.dumps(PERSON), "utf-8-sig")
    prompt = '{"name": "Al", "age": 30, "born": "1990-01-02", "likes": ["tea"]}\n' * 2
    flags = ("-p", prompt, "--json-schema", tmp_path / "person.json", "--temperature", 1, "--seed", 1)
    plain = telquel("run", gpt2, *flags, "--speculate", "off", "--oracle", tmp_path / "a")
    drafted = telquel("run", gpt2, *flags, "--speculate", 4, "--oracle", tmp_path / "b")
    validate(json.loads(plain.stdout), PERSON)
    assert "from drafts" in drafted.stderr
    assert (plain.stdout, (tmp_path / "a").read_bytes()) == (drafted.stdout, (tmp_path / "b").read_bytes())


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    config = LLAMA | {"vocab_size": 3072, "max_position_embeddings": 1024}
    return tekken_files.write(
        write_checkpoint(config, tmp_path_factory.mktemp("tiny")), tekken_files.spec(13, 3000)
    )


def test_a_random_model_obeys_at_a_high_temperature(telquel, tiny):
    flags = ("-p", "a", "--json-schema", json.dumps(PERSON), "--temperature", 5, "-n", 1000)
    texts = {telquel("run", tiny, *flags, "--seed", seed).stdout for seed in range(5)}
    assert len(texts) == 5
    for text in texts:
        validate(json.loads(text), PERSON)


def test_a_chat_prints_only_its_json_and_not_its_reasoning(telquel, tiny, tmp_path):
    (tmp_path / "think.jinja").write_text("{{ messages[0].content }}[THINK]")
    flags = ("--chat", "--chat-template", tmp_path / "think.jinja", "-p", "a")
    flags += ("--json-schema", '{"const": 1}')
    done = telquel("run", tiny, *flags, "--temperature", 0, "-n", 8, check=False)
    assert (done.stdout, done.returncode) == ("\n", 1)  # a random model never stops thinking
    assert "generated 8" in done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--json-schema", '{"a"}'), "--json-schema is not valid JSON"),
        (("--json-schema", "absent.json"), "absent.json"),
        (("--json-schema", ""), "--json-schema needs a file"),
        (("--json-schema", '{"if": 1}'), "#/if"),
        (("--json-schema", '{"type": "object"}', "-n", 1), "the reply is cut off"),
    ],
)
def test_run_fails_unless_it_printed_a_whole_value(telquel, tiny, flags, words):
    done = telquel("run", tiny, "-p", "a", *flags, check=False)
    assert done.returncode != 0
    assert words in done.stderr
