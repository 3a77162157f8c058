"""Writes a checkpoint with random weights."""

import argparse
import json
from pathlib import Path

from bench.checkpoints import DTYPES, write_checkpoint, write_consolidated
from bench.rows import DEVSTRAL, ROWS
from bench.schemes import SCHEMES
from bench.tensors import with_layers

CONFIGS = {"devstral": DEVSTRAL} | {name: row.config for name, row in ROWS.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.write", description=__doc__)
    add = parser.add_argument
    add("model", help=f"a config.json, or one of {', '.join(CONFIGS)}")
    add("folder", type=Path)
    add("--scheme", choices=SCHEMES, metavar="NAME", help=f"for the projections: {', '.join(SCHEMES)}")
    add("--dtype", choices=DTYPES, default="BF16", help="of what is not quantised (default: %(default)s)")
    add("--layers", type=int, metavar="N", help="default: the config's")
    add("--shards", type=int, default=1, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--consolidated", action="store_true", help="Mistral's own layout, with params.json")
    args = parser.parse_args()
    for name in ("layers", "shards"):
        if getattr(args, name) is not None and getattr(args, name) < 1:
            parser.error(f"--{name} must be at least 1")

    write = write_consolidated if args.consolidated else write_checkpoint
    try:
        config = CONFIGS.get(args.model) or dict(json.loads(Path(args.model).read_text()))
        config = with_layers(config, args.layers) if args.layers else config
        scheme = SCHEMES.get(args.scheme)
        write(config, args.folder, dtype=args.dtype, scheme=scheme, seed=args.seed, shards=args.shards)
    except KeyError as error:
        parser.exit(1, f"{parser.prog}: {args.model} lacks the key {error}\n")
    except (OSError, TypeError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
