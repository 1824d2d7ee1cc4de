"""How a command runs and presents its results. None of it is in any id."""

from pathlib import Path
from typing import Literal

from attrs import field, frozen
from attrs.validators import ge


@frozen(kw_only=True)
class BudgetSettings:
    usd: float = field(default=10.0, validator=ge(0))


@frozen(kw_only=True)
class Settings:
    out: Path = Path("runs")
    label: str | None = None
    display_rank: bool = False
    jobs: int | None = None
    """None is `auto`."""
    budget: BudgetSettings = BudgetSettings()
    control: str | None = None
    evidence: Path | None = None
    secret_name: str | None = None
    """The chosen provider's, so that `export` can look for its key in imported evidence too."""
    executor: Literal["process", "ray"] = "process"
    ray_address: str = "auto"
    format: Literal["text", "json"] = "text"
    base: str | None = None
    fail_on: tuple[Literal["regression", "cost"], ...] = ()
    """The verdicts that make `compare` fail."""
    until: Literal["decided"] | None = None
    """Ends `compare` once no remaining trial can change its pass verdict."""
    transcripts: bool = True
    """False keeps no prompts or answers."""
    export_transcripts: bool = False
    """True puts transcripts in an export, which otherwise has none."""
    drop_work: bool = False
    """With prune: also drop the agents' kept files."""
    fresh: bool = False
    """With shell: start from the task's own files."""
