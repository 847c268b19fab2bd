"""Validate, quarantine, store and split rows."""
