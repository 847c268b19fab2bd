"""MLflow, and what `.mlpipe/` remembers."""
