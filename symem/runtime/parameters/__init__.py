"""The layout of the parameters on one dataset."""
