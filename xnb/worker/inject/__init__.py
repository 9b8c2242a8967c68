"""Models of known faults, which show that the probes fire. See docs/test-a-compiler.md."""
