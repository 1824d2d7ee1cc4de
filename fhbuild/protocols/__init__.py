"""The three wire formats of a model call: reading a request, following a reply, and rendering one."""
