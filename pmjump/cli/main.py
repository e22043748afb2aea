"""The `pmjump` command."""

import os
import sys
from collections.abc import Sequence

from pmjump.applications.running.process import FAILURES, collect_garbage_rarely
from pmjump.cli.arguments import parser

_INTERRUPTED = 130


def _choose_device(device: str | None) -> None:
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    elif device == "gpu":
        import jax

        if jax.default_backend() != "gpu":
            raise RuntimeError(
                "JAX finds no GPU. Install its build for yours, such as jax[cuda13], or leave out --device."
            )


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    try:
        # Imported here, so that --help and a mistyped option are answered at once.
        from pmjump.cli import commands
        from pmjump.cli.display import Display

        with Display() as display:
            _choose_device(options.get("device"))
            getattr(commands, options.pop("command"))(display, **options)
    except FAILURES as error:
        if message := " ".join(str(error).split()) or "There is not enough memory." * isinstance(error, MemoryError):
            print(f"pmjump: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pmjump: interrupted. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        return _INTERRUPTED
    return 0


def run() -> None:
    """The entry point. After Ctrl-C it does not wait for libraries to tidy up."""
    # Python's own helper process frees what is left then, and need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    collect_garbage_rarely()
    if (status := main()) == _INTERRUPTED:
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
