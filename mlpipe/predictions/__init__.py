"""Anyone's predictions, from a file or a frame, made ready for the audit."""
