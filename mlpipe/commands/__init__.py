"""One module per command: the Python call that the command line wraps."""
