"""The `pmjump` command."""

import sys
from collections.abc import Sequence

from pmjump.cli.arguments import parser
from pmjump.cli.display import Display


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    try:
        with Display() as display:
            # Imported here, so that --help and a mistyped option are answered without loading PyMC.
            from pmjump.cli import commands

            getattr(commands, options.pop("command"))(display, **options)
    except (ValueError, OSError, RuntimeError) as error:
        print(f"pmjump: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pmjump: interrupted. The results of finished images are kept.", file=sys.stderr)
        return 130
    return 0
