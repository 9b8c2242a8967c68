"""Find a change to the user's code that avoids a compiler's fault, prove it, and write the patch."""
