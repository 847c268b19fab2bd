"""Arguments in, tables out. Heavy imports happen inside each command, so that --help is quick."""
