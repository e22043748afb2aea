"""The `pmjump` command."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from pmjump.applications.running.process import FAILURES, collect_garbage_rarely, share_gpu
from pmjump.cli.arguments import parser

_INTERRUPTED = 130


def _choose_device(device: str | None) -> None:
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    elif device == "gpu":
        import jax

        # Asking for the device claims its memory.
        share_gpu()
        if jax.default_backend() != "gpu":
            raise RuntimeError(
                "JAX finds no GPU. Install its build for yours, such as jax[cuda13], or leave out --device."
            )


def _carry_out(options: Namespace) -> int:
    # Imported here, so that --help and a mistyped option are answered at once.
    from pmjump.cli.commands import COMMANDS
    from pmjump.cli.display import Display, one_line

    try:
        with Display() as display:
            _choose_device(getattr(options, "device", None))
            COMMANDS[options.command](display, options)
    except FAILURES as error:
        if message := one_line(error):
            print(f"pmjump: {message}", file=sys.stderr)
        return 1
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        return _carry_out(options)
    except KeyboardInterrupt:
        print("pmjump: interrupted. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        return _INTERRUPTED


def run() -> None:
    """The entry point. After Ctrl-C it does not wait for libraries to tidy up."""
    # Python's own helper process frees what is left then, and need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    collect_garbage_rarely()
    if (status := main()) == _INTERRUPTED:
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
