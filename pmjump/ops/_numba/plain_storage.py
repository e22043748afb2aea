"""A struct's fields in Numba's own `structref`, which counts references at each access and hides them from Python."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from numba import types
from numba.experimental import structref

from pmjump.ops._numba.cache import cached_jit


@structref.register
class StructType(types.StructRef):
    def __init__(self, name: str, fields: Mapping[str, types.Type]) -> None:
        super().__init__(list(fields.items()))


structref.define_boxing(StructType, structref.StructRefProxy)


@cache
def _accessor(struct_type: StructType, parameters: str, statement: str) -> Callable[..., Any]:
    names: dict[str, Any] = {"__name__": __name__, "new": structref.new, "struct_type": struct_type}
    exec(f"def access({parameters}): {statement}", names)
    return cached_jit(names["access"])


class Storage:
    def __init__(self, struct_type: StructType) -> None:
        self.type = struct_type
        self.argument = _accessor(struct_type, "", "return new(struct_type)")()

    def read_number(self, name: str) -> float:
        return _accessor(self.type, "struct", f"return struct.{name}")(self.argument)

    def write(self, name: str, value: object) -> None:
        written = value.argument if isinstance(value, Storage) else value
        _accessor(self.type, "struct, value", f"struct.{name} = value")(self.argument, written)
