"""The parent's side of the workers: starting, asking, limiting and ending processes."""
