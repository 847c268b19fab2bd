"""Example contracts and the contract's JSON Schema."""
