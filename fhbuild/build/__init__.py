"""The doit graph, its targets, scheduling and the command line."""
