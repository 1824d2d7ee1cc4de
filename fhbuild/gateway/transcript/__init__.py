"""Writes a try's private folder: every request and reply, the instruction, and what the agent changed."""

from fhbuild.gateway.transcript.changes import MAX_DIFFED_BYTES, FileChange
from fhbuild.gateway.transcript.recorder import Recorder

__all__ = ["MAX_DIFFED_BYTES", "FileChange", "Recorder"]
