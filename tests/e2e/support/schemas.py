"""Schemas as people and their libraries write them, each with values that must be among those allowed."""

import datetime
import enum
import ipaddress
import json
import uuid
from typing import Annotated, Literal

import jsonschema
from pydantic import BaseModel, Field


def validate(value, schema):
    judge = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    judge(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER).validate(value)


def parse(text):
    """As json.loads, but no key may come twice."""

    def members(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, object_pairs_hook=members)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def string(**keywords):
    return {"type": "string", **keywords}


def integer(**keywords):
    return {"type": "integer", **keywords}


def number(**keywords):
    return {"type": "number", **keywords}


def unique(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


class Colour(enum.Enum):
    RED = "red"
    DARK = 'dark "é"'


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = Field(gt=0.1, lt=99.5)


class Owner(BaseModel):
    """Has pets."""

    name: str = Field(min_length=1, max_length=12, pattern=r"^[A-Z]\w*$", examples=["Ada"])
    born: datetime.date
    seen: datetime.datetime | None = None
    key: uuid.UUID
    host: ipaddress.IPv6Address | ipaddress.IPv4Address
    colour: Colour = Colour.RED
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    place: tuple[int, str]
    scores: dict[str, bool] = {}
    friends: list["Owner"] = Field(default=[], max_length=1)


ADA = Owner(
    name="Ada",
    born="2000-02-29",
    seen="2024-01-31T23:59:01Z",
    key=uuid.UUID(int=7 << 70),
    host="2001:db8::1",
    colour=Colour.DARK,
    pet=Dog(weight=0.25),
    place=(-3, "x"),
    scores={"a": True},
).model_dump(mode="json")

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{draft}/schema#" for draft in (4, 7))
ZOD = {
    "$schema": DRAFT_7,
    "type": "object",
    "properties": {
        "email": string(
            format="email", pattern=r"^(?!\.)(?!.*\.\.)[\w'+.-]*[\w+-]@([a-z\d][a-z\d-]*\.)+[a-z]{2,}$"
        ),
        "id": string(format="nanoid", pattern="^[a-zA-Z0-9_-]{21}$"),
        "count": integer(exclusiveMinimum=0, maximum=9007199254740991),
        "note": {"anyOf": [{"not": {}}, string()]},
        "same": {"$ref": "#/properties/count"},
        "pair": {"type": "array", "items": [string(), number()], "minItems": 2, "maxItems": 2},
        "env": {"type": "object", "propertyNames": string(), "additionalProperties": string()},
    },
    "required": ["email", "count"],
    "additionalProperties": False,
}
SUM = {"anyOf": [integer(), *(record(left={"$ref": "#"}, op={"const": op}) for op in "+*")]}


def nested(depth, value):
    return value if depth == 0 else {"left": nested(depth - 1, value), "op": "+*"[depth % 2]}


SCHEMAS = {
    "anything": ({}, [None, -1.5e-7, "é\n\0🦀", [[], {}], {"": {"a": [True]}}]),
    "any object": ({"type": "object"}, [{}, {"a": 1, "b": "c"}]),
    "pydantic": (Owner.model_json_schema(), [ADA, ADA | {"friends": [ADA]}]),
    "zod": (
        ZOD,
        [{"email": "a.b@c.de", "count": 1, "note": "", "same": 2, "pair": ["", 1], "env": {"A": "b"}}],
    ),
    "alternatives that look alike": (SUM, [nested(5, 1)]),
    "nullable": ({"type": ["string", "null", "integer"], "maxLength": 2, "minimum": 3}, [None, "🦀é", 3]),
    "constants": ({"enum": [1, 12, "1", None, [1, {"a": 2}], 1e-7]}, [1, 12, "1", None, 1e-7]),
    "constants with limits": (
        {"enum": [1, 5, 7.5, "a", "abc", True], "minimum": 2, "minLength": 2},
        [5, 7.5, "abc", True],
    ),
    "pattern and length": (
        string(pattern="^(ab)+c?$", minLength=4, maxLength=6),
        ["abab", "ababc", "ababab"],
    ),
    "a pattern anywhere": (string(pattern=r'"\\|[é-中]{2}$', maxLength=40), ['x"\\y', "aé中"]),
    "classes": (string(pattern=r"^\D\W\S[^\d\s][^\w]\.[\x00-\x02]$"), ["a-é_ .\1"]),
    "classes beyond ASCII": (string(pattern=r"^(?!\W)[\w\W]\D[^\d]\W$"), ["aé中🦀"]),
    "allOf": (
        {
            "allOf": [
                record(a=integer(minimum=3)),
                {"properties": {"a": {"maximum": 4}, "b": {"const": None}}},
            ]
        },
        [{"a": 3}, {"a": 4, "b": None}],
    ),
    "one of two keys": (
        {"properties": {"a": integer(), "b": string()}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": ""}, {"a": 1, "b": ""}],
    ),
    "oneOf": (
        {"oneOf": [string(), record(a=integer()), record(b=integer()), {"enum": [1]}]},
        ["", {"b": 1}, 1],
    ),
    "named and other keys": (
        {
            "properties": {"a": {"const": 1}, "ab": False},
            "additionalProperties": {"type": "null"},
            "maxProperties": 4,
        },
        [{}, {"a": 1, "abc": None, "": None}],
    ),
    "keys by pattern": (
        {
            "patternProperties": {"^x": integer(), "^.?y": string()},
            "additionalProperties": False,
            "minProperties": 1,
        },
        [{"x1": 1, "ay": ""}],
    ),
    "listed keys": ({"type": "object", "propertyNames": {"enum": ["a", "b"]}}, [{"b": 1, "a": []}]),
    "tuple": (
        {"prefixItems": [string(), {"const": 1}], "items": {"type": "null"}, "minItems": 1, "maxItems": 4},
        [[""], ["", 1, None, None]],
    ),
    "formats": (
        record(**{name: string(format=name) for name in ("date", "email", "ipv4", "ipv6", "uuid")}),
        [{"date": "1900-12-31", "email": "a@b.cd", "ipv4": "0.9.199.255", "ipv6": "::", "uuid": ADA["key"]}],
    ),
    "unique strings": (unique(string(maxLength=3)), [[], ["", "a", "ab", 'a"', "\n\0"]]),
    "few unique strings": (
        unique(string(pattern="^[ab]{1,2}$"), minItems=6),
        [["b", "ab", "a", "bb", "ba", "aa"]],
    ),
    "unique integers": (unique(integer(minimum=-1, maximum=12), minItems=3), [[12, 1, 0, -1]]),
    "unique numbers": (unique(number(minimum=0, maximum=2)), [[1, 1.5, 0], [2.0, 0.25, 1.0]]),
    "unique constants": (
        unique({"enum": [1, 1.0, True, "1", None, {"a": 1, "b": 2}, {"b": 2, "a": 1}]}, minItems=4),
        [[None, "1", True, 1]],
    ),
    "unique records": (
        unique(
            {"anyOf": [record(a={"enum": [0, 1]}, b={"const": 0}), record(b={"const": 0}, a={"const": 0})]}
        ),
        [[]],
    ),
    "a number of keys": (
        {
            "properties": dict.fromkeys("abcd", integer()),
            "required": ["c"],
            "minProperties": 2,
            "maxProperties": 3,
        },
        [{"d": 1, "c": 1}, {"b": 1, "a": 1, "c": 1}],
    ),
    "few unnamed keys": (
        {
            "propertyNames": {"anyOf": [{"pattern": "^[ab]$"}, {"const": "ab"}]},
            "minProperties": 3,
            "additionalProperties": {"const": 0},
        },
        [{"b": 0, "ab": 0, "a": 0}],
    ),
    "exactly one of two keys": (
        {"properties": dict.fromkeys("abc", integer()), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"c": 1, "b": 1}],
    ),
    "oneOf that overlaps": (
        {"oneOf": [integer(), number(minimum=2), string(pattern="^a"), string(maxLength=1), {"const": "ab"}]},
        [1, 2.5, "b", "abc"],
    ),
    "oneOf with a branch for all other kinds": (
        {
            "required": ["kind"],
            "properties": {"kind": string(), "size": {}},
            "oneOf": [
                {"not": {"properties": {"kind": {"enum": list("abcdefghij")}}}},
                *({"properties": {"kind": {"const": kind}, "size": integer()}} for kind in "abcdefghij"),
            ],
        },
        [{"kind": "z", "size": None}, {"size": 1, "kind": "j"}],
    ),
    "oneOf of lists": ({"oneOf": [{"items": string()}, {"items": integer()}]}, [["a"], [1, 2]]),
    "not": (
        {
            "type": ["string", "integer", "boolean"],
            "not": {"anyOf": [{"enum": ["", 0, True]}, string(pattern=r"\w$")]},
        },
        ["a-", 10, False],
    ),
    "if": (
        {
            "properties": {"kind": {"enum": ["a", "b", "c"]}, "size": integer(), "name": string()},
            "if": {"properties": {"kind": {"const": "a"}}},
            "then": {"required": ["size"]},
            "else": {"properties": {"size": {"maximum": 0}}},
        },
        [{"size": 5}, {"size": 5, "kind": "a"}, {"kind": "b"}, {"name": "", "size": 0, "kind": "c"}],
    ),
    "dependencies": (
        {
            "$schema": DRAFT_7,
            "properties": dict.fromkeys("abc", integer()),
            "dependencies": {"a": ["b"], "b": {"properties": {"c": {"const": 1}}}},
        },
        [{}, {"c": 2}, {"a": 0, "b": 0}, {"c": 1, "b": 0}],
    ),
    "contains": ({"items": integer(), "contains": {"minimum": 5}, "maxContains": 1}, [[5], [9, 1, 4]]),
    "unevaluated": (
        {
            "allOf": [record(a={"prefixItems": [integer()], "unevaluatedItems": False})],
            "unevaluatedProperties": {"const": ""},
            "maxProperties": 3,
        },
        [{"b": "", "a": [1]}],
    ),
    "ids and anchors": (
        {
            "$id": "https://example.com/a/root",
            "prefixItems": [{"$ref": "#word"}, {"$ref": "../b/inner"}],
            "minItems": 2,
            "$defs": {
                "n": {"$anchor": "word", "const": "outer"},
                "inner": {"$id": "/b/inner", "$ref": "#/$defs/n", "$defs": {"n": {"const": "inner"}}},
            },
        },
        [["outer", "inner"]],
    ),
    "an unknown format": (string(format="colour"), ["any text"]),
    "annotations": (
        integer(
            title="T", description="D", default="x", deprecated=True, format="int32", **{"x-if": {"if": 1}}
        ),
        [0],
    ),
}


def jumble(chance, depth=3):
    """A random schema, whose keywords may overlap or contradict each other."""

    def inner():
        return (
            jumble(chance, depth - 1)
            if depth > 0
            else chance.choice([True, {"type": "integer"}, {"const": "a"}])
        )

    def some(values):
        return chance.sample(values, chance.randint(1, 2))

    makers = {
        "type": lambda: some(["null", "boolean", "integer", "number", "string", "array", "object"]),
        "enum": lambda: some([1, 1.0, 2.5, -3, "a", "ab", None, True, [1], {"a": 1}, {}]),
        "pattern": lambda: chance.choice(["^a", "^[ab]*$", "^.?$"]),
        "required": lambda: some(["a", "b", "c"]),
        "properties": lambda: {key: inner() for key in some(["a", "b", "ab"])},
        "patternProperties": lambda: {key: inner() for key in some(["^a", "^.?b"])},
        "propertyNames": lambda: chance.choice([{"maxLength": 1}, {"enum": ["a", "c"]}, {"pattern": "^a"}]),
        "const": lambda: chance.choice([1, "a", False, [], {"b": 1, "a": 1}]),
        "uniqueItems": lambda: True,
        "if": inner,
        "dependentRequired": lambda: {key: some(["a", "b", "c"]) for key in some(["a", "b"])},
        "dependentSchemas": lambda: {chance.choice("ab"): inner()},
        **dict.fromkeys(("not", "contains", "unevaluatedItems", "unevaluatedProperties"), inner),
        "multipleOf": lambda: chance.choice([2, 3]),
        **dict.fromkeys(("minimum", "exclusiveMaximum"), lambda: chance.choice([-2.5, 0, 1, 30])),
        **dict.fromkeys(("items", "additionalProperties"), lambda: chance.choice([False, inner(), inner()])),
        **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems"), lambda: [inner(), inner()]),
        **{
            end + what: lambda: chance.randint(0, 2)
            for end in ("min", "max")
            for what in ("Length", "Items", "Properties", "Contains")
        },
    }
    schema = {keyword: makers[keyword]() for keyword in chance.sample(list(makers), chance.randint(1, 4))}
    return schema | {keyword: inner() for keyword in some(["then", "else"]) if "if" in schema}
