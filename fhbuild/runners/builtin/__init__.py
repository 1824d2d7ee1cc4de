"""The built-in runner: tasks in Harbor's format, run in our own sandbox, with results in Harbor's layout."""
