"""From a finding to its smallest kernel, the passes that it needs and the versions that have it."""
