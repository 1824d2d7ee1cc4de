"""Run folders, locks, atomic writes and archives."""
