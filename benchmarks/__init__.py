"""Speed and accuracy beside peers. Run each from the repository's root with `python -m benchmarks.NAME`."""
