"""Machine code on disk: what its keys cover, and what a damaged file costs."""

import importlib
import sys
import uuid

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.link.numba.cache import NUMBA_CACHE_PATH

from pmjump.ops._numba import keys
from pmjump.ops._numba.keys import code_key
from pmjump.ops.fingerprint import fingerprint
from pmjump.steppers.jump_diffusion.loop import run, transfer

SOURCES = {
    "constants": "OFFSET = 1.0\nFACTOR = 2.0\n",
    "unrelated": "NOTE = 1\n",
    "callee": """
from pmjump.ops.kernel import helper
from .constants import OFFSET
@helper
def shifted(x):
    return x + OFFSET
""",
    "caller": """
from pmjump.ops.kernel import GeneralisedOp, kernel
from . import constants, unrelated
from .callee import shifted
@kernel
def formula(x):
    result = x.copy()
    result[0] = constants.FACTOR * shifted(x[0])
    return result
class Formula(GeneralisedOp):
    run = formula
    gufunc_signature = "(n)->(n)"
""",
}


class UsersPackage:
    """A kernel and its Op, outside pmjump. Each `load` stands for a new process."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(source)
        self.keys = set()

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def load(self):
        for name in [name for name in sys.modules if name.startswith(self.folder.name)]:
            del sys.modules[name]
        keys.digest_of_file.cache_clear()
        return importlib.import_module(f"{self.folder.name}.caller")

    def run(self):
        """The result, and whether the machine code came from the disk."""
        formula = self.load().formula
        self.keys.add(formula._cache.key)
        return formula(np.ones(1))[0], bool(formula._cache_hits)

    def files(self):
        return [path for key in self.keys for path in NUMBA_CACHE_PATH.glob(f"*{key}*")]


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    package = UsersPackage(tmp_path / f"package_{uuid.uuid4().hex}")
    yield package
    for path in package.files():
        path.unlink()


def test_an_edit_to_any_compiled_source_is_compiled_and_no_other(package):
    assert package.run() == (4, False)
    package.edit("unrelated", "1", "2")
    assert package.run() == (4, True)
    for edit, result in [
        (("constants", "OFFSET = 1", "OFFSET = 4"), 10),
        (("constants", "FACTOR = 2", "FACTOR = 3"), 15),
        (("callee", "x + OFFSET", "x - OFFSET"), -9),
    ]:
        package.edit(*edit)
        assert package.run() == (result, False)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [(".nbi", lambda content: content[:40]), (".nbc", lambda content: content[:900]), (".nbc", flip_a_bit)],
)
def test_a_damaged_file_is_compiled_again_and_replaced(package, suffix, damage):
    package.run()
    [path] = [path for path in package.files() if path.suffix == suffix]
    path.write_bytes(damage(path.read_bytes()))
    assert package.run() == (4, False)
    assert package.run() == (4, True)


def test_nothing_is_read_or_written_if_the_cache_is_off(package):
    with pytensor.config.change_flags(numba__cache=False):
        assert package.run() == (4, False)
    assert not package.files()


def test_the_loops_key_covers_constants_from_other_files_and_numbas_settings(monkeypatch):
    found = {code_key(run.run_loop.__wrapped__)}
    monkeypatch.setattr(transfer, "HEADER_SIZE", transfer.HEADER_SIZE + 1)
    found.add(code_key(run.run_loop.__wrapped__))
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    found.add(code_key(run.run_loop.__wrapped__))
    assert len(found - {None}) == 3


def test_a_function_that_names_an_unknown_kind_of_thing_has_no_key():
    opaque = object()
    assert code_key(lambda: opaque) is None


def key_of(build):
    x = pt.matrix("x")
    return fingerprint([x], [build(x)], "")


def wrapped(build):
    inner = pt.matrix()
    return pytensor.OpFromGraph([inner], [build(inner)])


def summed(term):
    return lambda x: pytensor.scan(lambda row, total: total + term(row), [x], [x[0]], return_updates=False)


def test_equal_graphs_share_a_key_and_no_others():
    builders = [
        lambda x: x + 1,
        lambda x: x + 2,
        lambda x: 1 - x,
        lambda x: x - 1,
        lambda x: x[1:],
        lambda x: x[:1],
        lambda x: x[0].set(1),
        lambda x: x[0].inc(1),
        lambda x: pt.special.softmax(x, axis=0),
        lambda x: pt.special.softmax(x, axis=1),
        lambda x: pt.special.log_softmax(x, axis=1),
        lambda x: pt.logsumexp(x, axis=0),
        lambda x: pt.logsumexp(x, axis=1),
        lambda x: wrapped(lambda inner: 2 * inner)(x),
        lambda x: wrapped(lambda inner: 3 * inner)(x),
        summed(pt.sin),
        summed(pt.cos),
    ]
    found = [key_of(build) for build in builders]
    assert len(set(found) - {None}) == len(builders)
    assert [key_of(build) for build in builders] == found


def test_a_graph_with_a_users_kernel_is_keyed_by_its_source(package):
    def key():
        return key_of(lambda x: package.load().Formula()(x[0]))

    first = key()
    assert first is not None
    assert key() == first
    package.edit("constants", "OFFSET = 1", "OFFSET = 4")
    assert key() not in (first, None)


def test_a_graph_with_a_python_function_has_no_key():
    assert key_of(pytensor.wrap_py([pt.dmatrix], [pt.dmatrix])(lambda x: x)) is None
