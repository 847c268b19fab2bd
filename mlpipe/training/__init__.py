"""Run the candidates on Dask, choose one, and confirm it."""
