"""`python -m pmjump` is the `pmjump` command."""

from pmjump.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
