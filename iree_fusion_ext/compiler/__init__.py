"""Targets, stages and the calls to IREE."""
