"""From a pasted thread to an answer."""
