"""Analyses of a module's run-time sizes and values, and the rewrites that make equal sizes the same SSA value."""
