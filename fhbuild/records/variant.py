"""One run that a command is about: a configuration to build, or evidence made elsewhere."""

import os
from pathlib import Path

from attrs import frozen

from fhbuild.records.benchmark import Benchmark
from fhbuild.records.manifest import Manifest
from fhbuild.records.settings import Settings

_RUNTA_STUB = "runta-secret-stub"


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
    control: Variant | None = None
    """Set when `control=` names a harness. Any other kind of control is only in `settings.control`."""
    unchanged_since: str | None = None
    """The revision that `control=git:` names, if the variant was the same then, and so has no control."""
    is_check: bool = False
    """Its agent is a task's solution, or does nothing; see `schedule.checks`."""

    def exported_keys(self) -> dict[str, str]:
        """By variable. An imported run does not say which key it used, so every provider's counts."""
        configured = self.manifest.provider.secret_name if self.manifest else self.settings.secret_name
        names = sorted(name for name in os.environ if name.endswith("_API_KEY") or name in (configured, "RUNTA_TOKEN"))
        values = {name: os.environ[name].strip() for name in names}
        # A number is also ordinary text, and masking it would spoil counts.
        return {name: value for name, value in values.items() if value != _RUNTA_STUB and not value.isdecimal()}
