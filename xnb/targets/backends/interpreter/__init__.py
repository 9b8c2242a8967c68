"""The target `interpreter`: its back end, its mended gaps, and its variants for diagnosis."""
