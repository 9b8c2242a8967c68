"""The GPU that captured code sees where there is none. torch itself is told the truth."""
