"""Records the Triton launches of running code, and writes each as a case."""
