"""Accuracy and speed, beside peers."""

import os
from pathlib import Path

DATA = Path(os.environ.get("PMJUMP_DATA", Path(__file__).parents[2] / "shared" / "data"))
PEERS = Path(os.environ.get("PMJUMP_PEERS", DATA.parent / "peers"))
