"""The domains of parameters, and their layout on one dataset."""
