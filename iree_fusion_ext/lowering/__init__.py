"""Turns a kernel and its schedule into typed loops, for any device."""
