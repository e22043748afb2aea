import pytest

from benchmarks import DATA


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("the reference data sets are absent; PMJUMP_DATA names their folder")
    return DATA
