"""The built-in runner: tasks in Harbor's format, run on the host's own programs, with results in Harbor's layout."""

from fhbuild.runners.builtin.runner import check_task, run

__all__ = ["check_task", "run"]
