"""What is swept: a case file, notebook cells, a script, tests or a function."""
