"""What users hold and call. `xnb` exports the public names."""
