"""Scratch memory for the arrays that a piece makes, none of which outlives it.

A piece works on a few dozen numbers, and Numba's heap allocation and atomic reference counts take up to half of
its time. These definitions stand in for Numba's own inside pieces. The GIL is held there, so counts need no lock.
"""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_BYTES = 1 << 18
# Numba's MemInfo holds the count at byte 0, the data's address at 24 and its size at 32. One in the arena starts
# with a count that never falls to zero. What does not fit goes to the heap.
_DEFINITIONS = f"""
@pmjump_arena = linkonce_odr global [{_BYTES} x i8] zeroinitializer, align 64
@pmjump_arena_used = linkonce_odr global i64 0
@pmjump_arena_users = linkonce_odr global i64 0
declare ptr @NRT_MemInfo_alloc_safe_aligned(i64, i32)
declare void @NRT_MemInfo_call_dtor(ptr)

define void @pmjump_count_arena_users(i64 %change) alwaysinline {{
  ; These calls do nothing, but make the linker take our definitions before it meets Numba's.
  call void @NRT_incref(ptr null)
  call void @NRT_decref(ptr null)
  %before = load i64, ptr @pmjump_arena_users
  %users = add i64 %before, %change
  store i64 %users, ptr @pmjump_arena_users
  %used = load i64, ptr @pmjump_arena_used
  %idle = icmp eq i64 %users, 0
  %kept = select i1 %idle, i64 0, i64 %used
  store i64 %kept, ptr @pmjump_arena_used
  ret void
}}

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) alwaysinline {{
  %used = load i64, ptr @pmjump_arena_used
  %room = sub i64 {_BYTES - 128}, %used
  %fits = icmp slt i64 %size, %room
  br i1 %fits, label %arena, label %heap
arena:
  %padded = add i64 %size, 127
  %taken = and i64 %padded, -64
  %now = add i64 %used, %taken
  store i64 %now, ptr @pmjump_arena_used
  %info = getelementptr i8, ptr @pmjump_arena, i64 %used
  store i64 {1 << 40}, ptr %info
  %data = getelementptr i8, ptr %info, i64 64
  %data_field = getelementptr i8, ptr %info, i64 24
  store ptr %data, ptr %data_field
  %size_field = getelementptr i8, ptr %info, i64 32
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

    _reload_init: frozenset[Any] = frozenset()

    def _ensure_finalized(self) -> None: ...

    def _get_module_for_linking(self) -> Any:
        module = llvm.parse_assembly(_DEFINITIONS)
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        return module


@intrinsic
def count_users(typing_context: Any, change: Any) -> Any:
    """A piece adds 1 on entry and -1 on exit. The arena is emptied when nobody uses it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        context.add_linking_libs([_Definitions()])
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "pmjump_count_arena_users"), arguments)
        return context.get_dummy_value()

    return types.void(types.int64), generate
