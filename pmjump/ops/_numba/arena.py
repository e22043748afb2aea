"""Scratch memory for the arrays that a compiled graph makes, none of which outlives its call.

A graph works on a few dozen numbers, and much of its time would go to Numba's heap allocation and atomic reference
counts. These definitions stand in for Numba's own inside it. The GIL is held there, so counts need no lock.
A callee that LLVM does not inline may keep to the heap; the two kinds of array mix freely.
"""

import ctypes

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.runtime import _nrt_python, nrtdynmod
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from pmjump.ops._numba import shortcuts
from pmjump.ops._numba.pointers import WORD, Lowering, Values

BYTES = 1 << 18
# Of each array, and the room for its MemInfo, which goes before it.
_ALIGNMENT = 64
# A reference count that never falls to zero.
_NEVER_FREED = 1 << 40


class _MemInfo(ctypes.Structure):
    """Numba's record of an allocation, as assumed here."""

    _fields_ = (
        ("references", ctypes.c_int64),
        ("destructor", ctypes.c_void_p),
        ("destructor_info", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_int64),
    )


_memory = ctypes.create_string_buffer(BYTES + _ALIGNMENT)
used_bytes = ctypes.c_int64()
# Calls in progress. The arena is emptied when there is none.
users = ctypes.c_int64()
llvm.add_symbol("pmjump_arena_memory", ctypes.addressof(_memory) + -ctypes.addressof(_memory) % _ALIGNMENT)
llvm.add_symbol("pmjump_arena_used_bytes", ctypes.addressof(used_bytes))
llvm.add_symbol("pmjump_arena_user_count", ctypes.addressof(users))

# What does not fit goes to the heap.
_DEFINITIONS = f"""
@pmjump_arena_memory = external global [{BYTES} x i8], align {_ALIGNMENT}
@pmjump_arena_used_bytes = external global i64
@pmjump_arena_user_count = external global i64
declare ptr @NRT_MemInfo_alloc_safe_aligned(i64, i32)
declare void @NRT_MemInfo_call_dtor(ptr)

define void @pmjump_count_arena_users(i64 %change) alwaysinline {{
  ; These calls do nothing, but make the linker take our definitions before it meets Numba's.
  call void @NRT_incref(ptr null)
  call void @NRT_decref(ptr null)
  %before = load i64, ptr @pmjump_arena_user_count
  %users = add i64 %before, %change
  store i64 %users, ptr @pmjump_arena_user_count
  %used = load i64, ptr @pmjump_arena_used_bytes
  %idle = icmp eq i64 %users, 0
  %kept = select i1 %idle, i64 0, i64 %used
  store i64 %kept, ptr @pmjump_arena_used_bytes
  ret void
}}

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) alwaysinline {{
  %used = load i64, ptr @pmjump_arena_used_bytes
  %room = sub i64 {BYTES - 2 * _ALIGNMENT}, %used
  %fits = icmp slt i64 %size, %room
  ; The linker may give a function that was built for the arena to other callers too, whose arrays must last.
  %users = load i64, ptr @pmjump_arena_user_count
  %in_use = icmp sgt i64 %users, 0
  %chosen = and i1 %fits, %in_use
  br i1 %chosen, label %arena, label %heap
arena:
  %padded = add i64 %size, {2 * _ALIGNMENT - 1}
  %taken = and i64 %padded, {-_ALIGNMENT}
  %now = add i64 %used, %taken
  store i64 %now, ptr @pmjump_arena_used_bytes
  %info = getelementptr i8, ptr @pmjump_arena_memory, i64 %used
  store i64 {_NEVER_FREED}, ptr %info
  %data = getelementptr i8, ptr %info, i64 {_ALIGNMENT}
  %data_field = getelementptr i8, ptr %info, i64 {_MemInfo.data.offset}
  store ptr %data, ptr %data_field
  %size_field = getelementptr i8, ptr %info, i64 {_MemInfo.size.offset}
  store i64 %size, ptr %size_field
  ret ptr %info
heap:
  %allocated = call ptr @NRT_MemInfo_alloc_safe_aligned(i64 %size, i32 %alignment)
  ret ptr %allocated
}}

define void @NRT_incref(ptr %info) alwaysinline {{
  %none = icmp eq ptr %info, null
  br i1 %none, label %done, label %count
count:
  %before = load i64, ptr %info
  %after = add i64 %before, 1
  store i64 %after, ptr %info
  br label %done
done:
  ret void
}}

define void @NRT_decref(ptr %info) alwaysinline {{
  %none = icmp eq ptr %info, null
  br i1 %none, label %done, label %count
count:
  %before = load i64, ptr %info
  %after = sub i64 %before, 1
  store i64 %after, ptr %info
  %last = icmp eq i64 %after, 0
  br i1 %last, label %free, label %done
free:
  call void @NRT_MemInfo_call_dtor(ptr %info)
  br label %done
done:
  ret void
}}
"""


class _Definitions:
    """As much of a Numba code library as linking asks for."""

    _reload_init: frozenset[object] = frozenset()

    def _ensure_finalized(self) -> None: ...

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        module = llvm.parse_assembly(_DEFINITIONS)
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        return module


@intrinsic
def count_users(typing_context: Context, change: types.Integer) -> Lowering:
    """A function that adds 1 on entry, and -1 on exit, takes its arrays from the arena."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        context.add_linking_libs([_Definitions()])
        kind = ir.FunctionType(ir.VoidType(), [WORD])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "pmjump_count_arena_users"), arguments)
        return context.get_dummy_value()

    return types.void(types.int64), generate


def release_failed_call() -> None:
    """A function that raised never reached its exit."""
    users.value = max(0, users.value - 1)
    if not users.value:
        used_bytes.value = 0


def _heap_allocations_are_as_assumed() -> bool:
    helpers = _nrt_python.c_helpers
    allocator = ctypes.CFUNCTYPE(ctypes.POINTER(_MemInfo), ctypes.c_size_t, ctypes.c_uint)
    size = 1234
    pointer = allocator(helpers["MemInfo_alloc_safe_aligned"])(size, _ALIGNMENT)
    info = pointer.contents
    is_as_assumed = info.references == 1 and info.size == size and info.data % _ALIGNMENT == 0
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(helpers["MemInfo_call_dtor"])(pointer)
    return is_as_assumed and "MemInfo_alloc_aligned" in helpers


def _assumptions_hold() -> bool:
    _Definitions()._get_module_for_linking().verify()
    members_in_compiled_code = len(nrtdynmod._meminfo_struct_type.elements)
    return members_in_compiled_code == len(_MemInfo._fields_) and _heap_allocations_are_as_assumed()


def is_taken() -> bool:
    return shortcuts.is_taken("arena", _assumptions_hold)
