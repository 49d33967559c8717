"""Tensors with symbolic sizes and NumPy's manners, which build linalg as they are used.

What is known while a model is read is computed then: constants by NumPy, and shapes as polynomials in the sizes of the
inputs. Only the rest becomes ops.
"""
