"""Read, edit and write Python source, without running it."""
