"""The probes as plain case files. They are read as text, and only workers import them."""
