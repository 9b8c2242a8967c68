"""Read and write results files and hunts' logs."""
