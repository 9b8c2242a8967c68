"""What the records mean. Everything here is a function of the records alone."""
