"""Ways to compile and run. `backends` runs in workers; the rest prepares them."""
