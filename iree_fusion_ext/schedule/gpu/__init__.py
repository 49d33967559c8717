"""Searches for a schedule on a GPU."""
