"""Counts, intervals, the gate, weak slices and repair. `mlpipe.audit` is the command, hence the name."""
