"""Generated kernels, swept in search of faults that nobody has reported."""
