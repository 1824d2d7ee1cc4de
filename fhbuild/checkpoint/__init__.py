"""The parts of a checkpoint, and how each runner uses them. `provision` puts them together."""

from fhbuild.checkpoint.toolchain import check

__all__ = ["check"]
