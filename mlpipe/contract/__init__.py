"""The schema of a contract, and loading it."""
