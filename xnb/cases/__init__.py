"""What is swept: a Case, from a file or from notebook cells."""
