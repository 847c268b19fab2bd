"""Part of the model format: the loader in every saved MLflow model imports `mlpipe.scoring.model`."""
