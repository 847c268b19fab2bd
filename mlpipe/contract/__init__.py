"""The YAML contract: its model, reading it, and drafting one from data."""
