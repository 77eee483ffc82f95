"""Q -> the update of each block of parameters."""
