"""Plan the folds, fit on Dask, select, evaluate, compare with the champion, and publish."""
