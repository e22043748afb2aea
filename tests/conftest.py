import gc

import pytest

from benchmarks import DATA

# A worker holds millions of objects from compiling, which the collector would go through every few seconds.
gc.set_threshold(200_000, 30, 100)


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("the reference data sets are absent; PMJUMP_DATA names their folder")
    return DATA
