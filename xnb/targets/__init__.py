"""The parent's view of targets: which exist, and getting their toolchains ready."""
