from mlpipe.model.model import load_model

__all__ = ["load_model"]
