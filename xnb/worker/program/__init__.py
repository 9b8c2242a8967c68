"""Run a script or a test of the user as it is, once for each configuration."""
