"""A trained model, and scoring raw rows with it. It needs neither Dask nor MLflow."""
