"""Freeze one launch exactly, and replay it, watch its values or write it as a case."""
