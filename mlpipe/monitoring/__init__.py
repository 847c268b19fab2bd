"""The live model: how new rows and its answers differ from those it was promoted on, and how it is doing on them."""
