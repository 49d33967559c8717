"""Searches for a schedule on a CPU."""
