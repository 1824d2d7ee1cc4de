"""What the local runtime tells a try's runner, in a file of the worker's folder."""

from pathlib import Path

from attrs import field, frozen

PROVISIONS = "provisions.json"


@frozen(kw_only=True)
class Provisions:
    private: tuple[Path, ...] = ()
    """The folders of the user's that a sandbox must not see, even under /usr."""
    images: dict[str, str] = field(factory=dict)
    """Their keys in the cache, by the name of the task's folder that asks for each."""
    host_programs: str | None = None
    problem: str | None = None
    """Why an image could not be made."""
