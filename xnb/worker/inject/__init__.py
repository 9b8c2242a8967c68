"""Models of known faults, which show that the probes fire. docs/probes.md describes each."""
