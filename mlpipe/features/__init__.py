"""Contract columns to the matrices that algorithms need."""
