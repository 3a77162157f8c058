"""Records a model's activations and logits in PyTorch, as a trace for `telquel verify` and `telquel diff`."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from . import _require, record
from ._outputs import Destination

EXAMPLES = """examples:
  python -m telquel.reference openai-community/gpt2 --prompt "The capital of France is" --out ref.safetensors
  python -m telquel.reference ./run/step-900 --architecture-script model.py --ids 1,2,3 --out ref.safetensors
"""


def parse_ids(text: str) -> list[int]:
    words = re.findall(r"[^,\s]+", text.removeprefix("\ufeff"))
    if not words or not all(word.isascii() and word.isdigit() for word in words):
        raise argparse.ArgumentTypeError("expected whole numbers separated by commas")
    return [int(word) for word in words]


def read_prompt() -> str:
    try:
        return sys.stdin.buffer.read().decode()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"the prompt is not valid UTF-8 at byte offset {error.start}; convert it to UTF-8"
        ) from None


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m telquel.reference",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", metavar="MODEL", help="a folder, or a hub name")
    parser.add_argument(
        "-o", "--out", metavar="FILE", type=Path, required=True, help="the .safetensors trace"
    )
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("-p", "--prompt", metavar="TEXT", help="default: standard input")
    prompt.add_argument("--ids", metavar="A,B,C", type=parse_ids, help="token ids instead of text")
    parser.add_argument(
        "--tap", metavar="GLOB", action="append", default=[], help="only these activations; may be repeated"
    )
    parser.add_argument(
        "--dtype", choices=("float32", "bfloat16", "float16"), default="float32", help="default: float32"
    )
    parser.add_argument("--device", default="cpu", help="a PyTorch device (cpu)")
    parser.add_argument("--tokenizer", metavar="PATH", help="instead of the model's own")
    parser.add_argument(
        "--architecture-script",
        metavar="FILE",
        type=Path,
        help="run this Python file, and get the model from its load_model_bundle(checkpoint, torch, nn, F)",
    )
    options = parser.parse_args(arguments)
    if options.ids is None and options.prompt is None and sys.stdin.isatty():
        parser.error("give a prompt with --prompt, or pipe one in")
    return options


def check_fit(model: object, ids: Sequence[int]) -> None:
    """Where the model has a config that gives its limits."""
    config = getattr(model, "config", None)
    config = getattr(config, "text_config", config)
    if max(ids, default=0) >= (vocabulary := getattr(config, "vocab_size", sys.maxsize)):
        raise ValueError(f"token id {max(ids)} is out of range: the model has {vocabulary} tokens")
    if len(ids) > (context := getattr(config, "max_position_embeddings", sys.maxsize)):
        raise ValueError(f"the prompt has {len(ids)} tokens, but the model's context is {context}")


def check_not_a_run(folder: Path) -> None:
    def is_checkpoint(path: Path) -> bool:
        return any(any(path.glob(pattern)) for pattern in ("config.json", "*.pt", "*.bin"))

    if folder.is_dir() and not is_checkpoint(folder):
        steps = sorted(
            path
            for pattern in ("*/", "checkpoints/*/")
            for path in folder.glob(pattern)
            if is_checkpoint(path)
        )
        if steps:
            raise ValueError(f"{folder} is a training run; name a step's folder, such as {steps[-1]}")


def run(options: argparse.Namespace) -> None:
    check_not_a_run(Path(options.model))
    destination = Destination(options.out)
    destination.check_against_input(0)
    if options.architecture_script:
        destination.check_against_input(options.architecture_script)
    for name in (options.model, options.tokenizer or options.model):
        destination.check_against_model(name)
    _require("torch")
    import torch

    from ._file import TraceFile
    from ._loading import encode, import_script, load_bundle, load_transformers

    TraceFile(options.out).close()  # now, rather than after the model has loaded
    dtype = getattr(torch, options.dtype)
    with destination.checking_reads():
        script = import_script(options.architecture_script) if options.architecture_script else None
        ids, text = options.ids, options.prompt
        if ids is None:
            text = read_prompt() if text is None else text
            ids = encode(text, options.tokenizer or options.model, script)
            if text and not ids:
                raise ValueError("the tokenizer makes no tokens of the prompt; give --tokenizer or --ids")
        model = (
            load_bundle(script, Path(options.model)) if script else load_transformers(options.model, dtype)
        )
    check_fit(model, ids)
    # A script's module keeps its float32 weights and tables, as in training.
    autocasts = script is not None and dtype != torch.float32
    with torch.autocast(torch.device(options.device).type, dtype if autocasts else None, enabled=autocasts):
        names = record(
            model.to(options.device),
            ids,
            options.out,
            taps=options.tap,
            text=text,
            add_special_tokens=script is None,
            name=options.model,
        )
    print(f"wrote {len(names)} taps and the logits of {len(ids)} tokens to {options.out}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    try:
        run(options)
    except Exception as error:
        if options.architecture_script and not isinstance(error, ImportError | OSError | ValueError):
            raise  # the traceback leads into the user's own code
        # It may quote the model's files.
        message = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda c: f"\\x{ord(c[0]):02x}", str(error))
        print(f"telquel.reference: error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
