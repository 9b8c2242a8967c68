"""Rewrites a case so that the kernels that it launches stand in its own text."""
