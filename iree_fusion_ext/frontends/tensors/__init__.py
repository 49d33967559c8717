"""Tensors with symbolic sizes and an interface like NumPy's, whose operations build linalg.

What is known while a model is read is computed then: constants by NumPy, and shapes as polynomials in the sizes of
the inputs. Only the rest becomes ops.
"""
