"""A tiny Qwen3.5 with a published chat template, and a small vocabulary that has the family's markers."""

import json

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

from bench.blocks import DELTA, FULL
from bench.checkpoints import write_checkpoint
from conversations import REAL_TEMPLATES
from reference.hybrids import DENSE, multimodal

CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
# It is as small as can be, since an agent's prompts are long.
TEXT_CONFIG = DENSE | {
    "num_hidden_layers": 2,
    "layer_types": [DELTA, FULL],
    "hidden_size": 16,
    "intermediate_size": 16,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1 << 16,
}


def template(name):
    return (REAL_TEMPLATES / f"{name}.jinja").read_text()


def train(text, words=PRETOKENIZE_REGEX):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(words), "isolated"), letters]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=1000, initial_alphabet=letters.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens(MARKERS)
    return tokenizer


def write_model(folder, template_name, text=""):
    """Returns transformers' tokenizer for it. The words of `text` become tokens.

    As published, the config names only <|endoftext|> as EOS, and the tokenizer's class is Qwen2's.
    """
    tokenizer = train(template("qwen3_5_think") + text)
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "eos_token_id": tokenizer.token_to_id(CONTROLS[0])}
    write_checkpoint(multimodal(TEXT_CONFIG | sizes), folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": CONTROLS[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(template(template_name))
    return AutoTokenizer.from_pretrained(folder)


def call_text(name, **arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"
