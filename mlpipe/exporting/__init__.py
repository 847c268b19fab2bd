"""A whole model as an ONNX graph, for use without Python."""
