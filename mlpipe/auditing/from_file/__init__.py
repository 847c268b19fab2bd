"""Feed the audit from a file of predictions, in batches."""
