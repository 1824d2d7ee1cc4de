"""The folder for what belongs to a user's machine rather than to one workspace."""

import os
from pathlib import Path


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fhbuild"
