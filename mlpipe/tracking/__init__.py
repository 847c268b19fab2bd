"""MLflow runs, the packaged model and the registry."""
