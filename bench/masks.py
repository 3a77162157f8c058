"""Times constrained decoding without a model, on Mistral's vocabulary of 131,072 tokens.

Run nothing else meanwhile. It needs what scripts/test builds and installs.
"""

import json
from statistics import mean, median
from typing import Any

from bench.command import run_command
from bench.programs import BUILT, BenchError, run
from bench.vocabulary import packaged

ROUNDS = 7
PROSE = 'The engine reads "weights" as they were published, and keeps each of their bits.\n' * 12


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


PERSON = record(
    name={"type": "string", "maxLength": 40},
    age={"type": "integer", "minimum": 0, "maximum": 150},
    born={"type": "string", "format": "date"},
    email={"type": "string", "format": "email", "maxLength": 254},
    site={"type": "string", "format": "uri", "maxLength": 2083},
)
ADA = {
    "name": "Ada King",
    "age": 36,
    "born": "1815-12-10",
    "email": "ada@example.com",
    "site": "https://example.com/ada",
}
KEYS = [f"key {i}" for i in range(200)]
CASES: dict[str, tuple[Any, Any]] = {
    "Any object": ({"type": "object"}, {"people": [ADA] * 4, "note": PROSE}),
    "A long string with `maxLength`": ({"type": "string", "maxLength": 2000}, PROSE),
    "Five records with bounds and formats": ({"type": "array", "items": PERSON}, [ADA] * 5),
    "Keys in reverse order, of 200": (
        record(**{key: {"type": "integer"} for key in KEYS}),
        dict.fromkeys(KEYS[::-1], 1),
    ),
    "200 strings with `uniqueItems`": ({"items": {"type": "string"}, "uniqueItems": True}, KEYS),
    "A `pattern` with `maxLength`": ({"pattern": "^[^<>]*$", "maxLength": 2000}, PROSE),
    "An `enum` of 10,000": ({"items": {"enum": [f"item {i}" for i in range(10000)]}}, ["item 9999"] * 20),
}


def main() -> None:
    tekken = packaged("mistral-common", "mistral_common/data/tekken_240911.json")
    requests = []
    for schema, value in CASES.values():
        _bos, *ids = run([BUILT, "tokenize", tekken, "--file", "-"], stdin=json.dumps(value)).stdout.split(
            ","
        )
        requests.append(json.dumps({"schema": json.dumps(schema), "ids": [int(each) for each in ids]}))
    lines = run([BUILT.parent / "tests/replies", tekken], stdin="\n".join(requests * ROUNDS)).stdout
    answers = [json.loads(line) for line in lines.splitlines()]
    for name, answer in zip(list(CASES) * ROUNDS, answers, strict=True):
        if not answer.get("allowed"):
            raise BenchError(f"{name}: {answer.get('error', 'its value is not allowed')}")

    print(f"The first schema also indexes the vocabulary: {1e3 * answers[0]['compile_seconds']:.0f} ms\n")
    print("| Schema | Compiling, ms | Mean token, ms | Slowest token, ms |\n|---|---|---|---|")
    for index, name in enumerate(CASES):
        rounds = answers[index :: len(CASES)]
        figures = [[a["compile_seconds"], mean(a["token_seconds"]), max(a["token_seconds"])] for a in rounds]
        print(f"| {name} |", *(f"{1e3 * median(column):.2f} |" for column in zip(*figures, strict=True)))


if __name__ == "__main__":
    run_command("bench", main)
