"""Rules that are written as before and after."""
