"""Readers of run folders, runner results, ledgers and logs."""
