"""Running jobs on data that are not one dense, even array: Dask, sparse, and uneven grids."""
