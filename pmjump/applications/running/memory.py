"""How much memory this machine, or the container that pmjump runs in, allows."""

# No machine that can import PyMC has less, so small work need not ask.
_ALWAYS_THERE = 1e9


def memory_limit() -> int:
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def require_memory(least: float, work: str, remedy: str) -> None:
    """Refuse at once what would be killed later. `least` is in bytes."""
    if least > _ALWAYS_THERE and least > memory_limit():
        there = memory_limit() / 1e9
        raise MemoryError(f"{work} needs over {least / 1e9:.1f} GB of memory, and there is {there:.1f} GB. {remedy}")
