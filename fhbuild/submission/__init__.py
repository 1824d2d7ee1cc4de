"""Archives from which a stranger can recompute a result: `export` and `verify`."""
