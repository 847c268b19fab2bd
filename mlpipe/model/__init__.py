"""A whole fitted model, from raw rows to answers. It needs neither Dask nor MLflow."""
