"""The GPU that the user's code sees where there is none. torch itself is told the truth."""
