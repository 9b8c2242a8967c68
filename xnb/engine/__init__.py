"""Measures cells: a session decides which, and an evaluator runs them on a pool of workers."""
