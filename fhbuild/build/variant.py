"""One run that a command is about: a configuration to build, or evidence made elsewhere."""

from pathlib import Path

from attrs import frozen

from fhbuild.records.benchmark import Benchmark
from fhbuild.records.manifest import Manifest
from fhbuild.records.settings import Settings


@frozen(kw_only=True, eq=False)
class Variant:
    id: str
    folder: Path
    """`<out>/<harness>-<id>`, where everything derived is written."""
    evidence: Path
    """Where its evidence is read: `folder`, or the imported run."""
    benchmark: Benchmark
    settings: Settings
    manifest: Manifest | None
    """None for imported evidence."""
    control: "Variant | None" = None
    """Set when `control=` names a harness. Any other kind of control is only in `settings.control`."""
