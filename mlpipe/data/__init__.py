"""Find files, cast them to the contract, validate, quarantine, store and split."""
