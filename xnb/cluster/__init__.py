"""Run sweeps and hunts on other machines, through Dask."""
