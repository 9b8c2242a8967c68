"""Models of known faults, which show that the probes fire. docs/test-a-compiler.md describes each."""
