"""From what people already have (logs, Inductor dumps, running code) to causes and cases."""
