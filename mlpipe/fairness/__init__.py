"""Counts, intervals, the gate, weak slices and repair."""
