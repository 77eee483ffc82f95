"""The domains of parameters: one class in one file for each, listed in `registry`."""
