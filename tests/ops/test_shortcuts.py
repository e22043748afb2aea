"""The shortcuts through Numba's internals, their checks, and their plain ways."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import pmjump
from pmjump.ops import linking
from pmjump.ops._numba import arena, borrowed_storage, c_function, jit, shortcuts, struct
from pmjump.ops._numba.arena import count_users
from pmjump.ops._numba.errors import RaisedInCompiledCode
from pmjump.ops._numba.exponential import vectorised_exp, vectorised_log
from pmjump.ops._numba.pointers import at
from pmjump.ops._numba.struct import IndexMatrix, Struct, Vector

_POINTER = np.ctypeslib.ndpointer(float)
_C_FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_int64, _POINTER, _POINTER, ctypes.c_int64, ctypes.c_int64, _POINTER, _POINTER, _POINTER, ctypes.c_int64
)


def linked(build):
    """`build` of a vector, as a function of arrays."""
    x = pt.vector()
    function = linking.link(linking.GraphFunction([x], [build(x)]), [], [])

    def call(values):
        out = np.empty(len(values))
        with RaisedInCompiledCode():
            length = _C_FUNCTION(function.address)(values, values, len(values), 0, values, values, out, len(out))
        return out[:length]

    return call


class Inner(Struct):
    table: IndexMatrix
    scale: float


class Outer(Struct):
    count: int
    rng: np.random.Generator
    values: Vector
    inner: Inner
    drawn: float


@jit.compiled
def corner(inner):
    rows, columns = inner.table.shape
    return at(inner.table, rows - 1)[columns - 1]


@jit.entry
def touch_every_field(outer):
    outer.count += len(outer.values)
    outer.values[-1] = outer.inner.scale * corner(outer.inner)
    outer.inner.table[1, 0] = -1
    outer.drawn = outer.rng.random()


def test_python_and_compiled_code_see_the_same_struct():
    inner = Inner(table=np.arange(6).reshape(2, 3), scale=0.5)
    outer = Outer(count=1, rng=np.random.default_rng(0), values=np.zeros(2), inner=inner)
    outer.values = np.zeros(4)
    touch_every_field(outer)
    assert outer.count == 5
    assert outer.values.tolist() == [0, 0, 0, 2.5]
    assert inner.table.tolist() == [[0, 1, 2], [-1, 4, 5]]
    assert [outer.drawn, outer.rng.random()] == np.random.default_rng(0).random(2).tolist()


def test_a_struct_refuses_what_compiled_code_would_misread():
    for fields in ({"values": np.zeros((2, 2))}, {"inner": Outer()}, {"rng": 3}):
        with pytest.raises(TypeError, match="The field"):
            Outer(**fields)


def test_structs_of_one_name_and_two_layouts_are_two_types():
    one, other = (type("Twin", (Struct,), {"__annotations__": {"x": kind}}) for kind in (int, float))
    assert one.numba_type != other.numba_type


@jit.entry
def fill_three_arrays(length, users):
    count_users(users)
    arrays = (np.empty(length), np.empty(length), np.empty(length))
    for number, array in enumerate(arrays):
        array[:] = number + 1
    sums = (arrays[0].sum(), arrays[1].sum(), arrays[2].sum())
    addresses = (arrays[0].ctypes.data, arrays[1].ctypes.data, arrays[2].ctypes.data)
    count_users(-users)
    return sums, addresses


def in_arena(addresses, length):
    start = ctypes.addressof(arena._memory)
    end = start + len(arena._memory)
    assert all(address + 8 * length <= end for address in addresses if start <= address < end)
    return sum(start <= address < end for address in addresses)


@pytest.mark.parametrize(
    ("length", "fitting"), [(5, 3), (12_000, 2), (arena.BYTES // 8 - 17, 1), (arena.BYTES // 8, 0)]
)
def test_what_does_not_fit_in_the_arena_goes_to_the_heap(length, fitting):
    for _ in range(2):
        sums, addresses = fill_three_arrays(length, 1)
        assert sums == (length, 2 * length, 3 * length)
        assert in_arena(addresses, length) == fitting


def test_arrays_made_outside_a_graphs_call_are_never_in_the_arena():
    _, addresses = fill_three_arrays(5, 0)
    assert in_arena(addresses, 5) == 0


def test_an_error_is_raised_in_python_and_frees_the_arena():
    call = linked(lambda x: x.cumsum()[x.astype("int64")])
    with pytest.raises(IndexError, match="out of bounds"):
        call(np.array([0.0, 2.0]))
    assert (arena.users.value, arena.used_bytes.value) == (0, 0)


LIMITS = [0.0, -0.0, 5e-324, 1e-310, 2.3e-308, 1e-300, 1 - 1e-16, 1.0, 1 + 3e-16, 1.7e308, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(
    ("ours", "numpys", "arguments"),
    [
        (vectorised_exp, np.exp, [*np.linspace(-750, 712, 5001), -745.13, -745.14, 709.78, 709.79, -1e308]),
        (vectorised_log, np.log, [*np.geomspace(1e-323, 1e308, 3001), *np.linspace(0.5, 2, 2001), -1.0, -5e-324]),
    ],
    ids=["exp", "log"],
)
def test_exp_and_log_are_numpys_out_to_their_limits(ours, numpys, arguments):
    x = np.array([*arguments, *LIMITS])
    with np.errstate(all="ignore"):
        expected = numpys(x)
    np.testing.assert_allclose([ours(one) for one in x], expected, rtol=1e-15, atol=5e-324)
    # Within a graph they are vectorised, under that function's looser rules for floats.
    in_graph = linked(pt.exp if numpys is np.exp else pt.log)
    np.testing.assert_allclose(in_graph(x), expected, rtol=1e-13, atol=5e-324)


@pytest.mark.parametrize(("ours", "numpys"), [(pt.sin, np.sin), (pt.cos, np.cos)], ids=["sin", "cos"])
def test_sine_and_cosine_are_numpys_to_the_rounding_of_their_argument(ours, numpys):
    x = np.concatenate([np.linspace(-20, 20, 4001), np.geomspace(1e-300, 1e12, 2000), np.pi / 2 * np.arange(-50, 50)])
    in_graph = linked(ours)
    assert np.all(abs(in_graph(x) - numpys(x)) <= 1e-15 * np.maximum(1, abs(x)))
    assert np.all(abs(in_graph(np.geomspace(1e15, 1e300, 500))) <= 1 + 1e-15)
    assert np.isnan(in_graph(np.array([np.nan, np.inf, -np.inf, np.nan]))).all()


def test_this_numba_is_built_as_every_shortcut_assumes():
    assert arena.is_taken() and jit.is_single_unit() and struct.IS_BORROWED


def test_another_layout_of_arrays_fails_the_check(monkeypatch):
    monkeypatch.setattr(borrowed_storage, "_ARRAY_MEMBERS", borrowed_storage._ARRAY_MEMBERS[::-1])
    assert not borrowed_storage.assumptions_hold()


def test_another_layout_of_allocations_fails_the_check_and_the_plain_way_is_taken(monkeypatch):
    moved = [*arena._MemInfo._fields_[1:], arena._MemInfo._fields_[0]]
    monkeypatch.setattr(arena, "_MemInfo", type("Moved", (ctypes.Structure,), {"_fields_": moved}))
    with pytest.warns(UserWarning, match="'arena' shortcut"):
        assert not shortcuts.is_taken("arena", lambda: arena._assumptions_hold())


def test_a_graph_is_compiled_at_once_if_numba_does_not_look_its_names_up_late(monkeypatch):
    def overlooked(names, name):
        raise KeyError(name)

    monkeypatch.setattr(c_function._LateNames, "__missing__", overlooked)
    with pytest.warns(UserWarning, match="'fingerprint' shortcut"), pytensor.config.change_flags(numba__cache=False):
        assert linked(lambda x: 17 * x)(np.ones(1)) == [17]


def run_plainly(*tests):
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", *tests]
    run = subprocess.run(command, env=os.environ | {shortcuts.VARIABLE: "all"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_structs_and_graphs_work_the_plain_way():
    run_plainly(__file__, "-k", "same_struct or would_misread or raised_in_python")


@pytest.mark.exhaustive
def test_the_loop_keeps_the_models_density_the_plain_way():
    run_plainly("tests/steppers/jump_diffusion/test_density.py", "-k", "incremental and windowed")


def test_numbas_internals_are_used_in_one_folder():
    """Import-linter sees other libraries only as wholes."""
    package = Path(pmjump.__file__).parent
    internal = re.compile(r"numba\.(core|experimental|extending|np)|pytensor\.link\.numba\.cache|llvmlite")
    users = {path.parent for path in package.rglob("*.py") if internal.search(path.read_text())}
    assert users == {package / "ops" / "_numba"}
