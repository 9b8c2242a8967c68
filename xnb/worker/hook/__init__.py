"""Hook each Triton launch of the user's code."""
