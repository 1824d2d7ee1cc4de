"""Shadows the standard module."""

SHADOWS = True
