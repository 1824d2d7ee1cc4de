"""A provider with no model behind it: it plays a task's solution through the harness's own tools."""

from fhbuild.gateway.rehearsal.player import Rehearsal

__all__ = ["Rehearsal"]
