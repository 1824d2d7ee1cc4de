"""The tenant's quota is shared with other people, so it is never filled."""

from collections.abc import Iterable

from attrs import frozen

from fhbuild.errors import ConfigError
from fhbuild.records.manifest import RuntimeSettings


@frozen
class Size:
    cpus: int
    memory_mib: int


def _size_of(settings: RuntimeSettings) -> Size:
    if settings.cpus is None or settings.memory_mib is None or settings.disk_size_gib is None:
        raise ConfigError("runtime=runta needs runtime.cpus, runtime.memory_mib and runtime.disk_size_gib; set all")
    return Size(settings.cpus, settings.memory_mib)


def requests_of(settings: RuntimeSettings) -> dict[str, int | None]:
    """As Runta's API has them."""
    return {"vcpus": settings.cpus, "memory_mib": settings.memory_mib, "disk_gib": settings.disk_size_gib}


def room(settings: RuntimeSettings, held: Iterable[Size] = ()) -> int:
    """How many more runtimes stay strictly under both limits."""
    cpus, memory_mib, size = settings.quota_cpus - 1, settings.quota_memory_mib - 1, _size_of(settings)
    for each in held:
        cpus, memory_mib = cpus - each.cpus, memory_mib - each.memory_mib
    return max(0, min(cpus // size.cpus, memory_mib // size.memory_mib))
