"""One module for each algorithm; and calibration and the blend."""
