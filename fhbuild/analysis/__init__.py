"""Explains scores from transcripts: spend, cache breaks and findings. It never changes one."""
