"""Each version of tekken.json, made from the real vocabulary that mistral-common ships."""

import functools
import json
from dataclasses import replace

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from bench.checkpoints import write_checkpoint
from bench.vocabulary import packaged
from reference.cases import LLAMA

SHIPPED = packaged("mistral-common", "mistral_common/data/tekken_240911.json")
VOCABULARY = 3000  # of the tiny models
LATER_MARKERS = {32: "[ARGS]", 33: "[CALL_ID]", 36: "[MODEL_SETTINGS]", 37: "[/MODEL_SETTINGS]"}
THINK_MARKERS = {34: "[THINK]", 35: "[/THINK]"}
EFFORT = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}


@functools.cache
def shipped():
    return json.loads(SHIPPED.read_bytes())


def spec(version, size=131072, thinks=True):
    config = shipped()["config"] | {"version": f"v{version}", "default_vocab_size": size}
    file = {"config": config, "vocab": shipped()["vocab"][: size + 100]}
    if version > 7:
        names = {token["rank"]: token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS}
        names |= LATER_MARKERS | (THINK_MARKERS if thinks else {})
        file["special_tokens"] = [
            {"rank": rank, "token_str": names.get(rank, f"<SPECIAL_{rank}>"), "is_control": True}
            for rank in range(max(names) + 1)
        ]
    if version == 15:
        file["model_settings_builder"] = {"reasoning_effort": EFFORT}
    return file


def write(folder, file):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tekken.json").write_text(json.dumps(file))
    return folder


def write_case(case, folder):
    """A reference case, with a vocabulary just large enough for the tokenizer."""
    size = {"vocab_size": 1300}
    inner = case.config.get("text_config")
    config = case.config | ({"text_config": inner | size} if inner else size)
    return write(replace(case, config=config).write(folder), spec(13, size["vocab_size"]))


def write_model(folder, context=1 << 15, config=LLAMA):
    """Random weights, with Mistral's format on the start of its real vocabulary."""
    write_checkpoint(config | {"vocab_size": VOCABULARY, "max_position_embeddings": context}, folder)
    return write(folder, spec(13, VOCABULARY))


def load_reference(folder):
    return MistralTokenizer.from_file(str(folder / "tekken.json"), mode=ValidationMode.agnostic)


def reference_prompt(reference, body):
    return reference.encode_chat_completion(ChatCompletionRequest.from_openai(**body)).tokens


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def assistant(text, *calls, **more):
    return {"role": "assistant", "content": text, **({"tool_calls": list(calls)} if calls else {}), **more}


def call(call_id, arguments, name="ls"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}
