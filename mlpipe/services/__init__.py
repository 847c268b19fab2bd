"""The servers that a run needs, started as child processes unless the environment names real ones."""
