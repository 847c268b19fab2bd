"""The steps of a run that the flows put in order: what comes before training, and what comes after."""
