"""Find, read, cast and write files."""
