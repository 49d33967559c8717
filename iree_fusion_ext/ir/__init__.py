"""Typed views of linalg IR, the algebra of their indices, and the means to build and replace ops."""
