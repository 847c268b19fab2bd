"""`mlpipe init`: from a sample of data to a contract."""
