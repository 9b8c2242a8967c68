"""Write a case for each Triton launch of running code."""
