# A project's own defaults go in a file of this name. docs/configuration.md lists every key.
out: runs
budget:
  usd: 10
