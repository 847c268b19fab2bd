"""What a project keeps in .mlpipe/."""
