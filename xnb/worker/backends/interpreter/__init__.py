"""The target `interpreter`: its back end, fixes for its gaps, and experiments for diagnosis."""
