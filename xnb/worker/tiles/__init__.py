"""Find how a kernel's tiles may change, and what must follow them."""
