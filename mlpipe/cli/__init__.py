"""Arguments in, tables out. Heavy imports happen inside each command, so that --help is quick."""

MODEL_HELP = "champion (the default), waiting, a version number, or the name of a candidate from the latest run"
