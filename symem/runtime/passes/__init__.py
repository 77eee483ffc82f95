"""Running a compiled pass over the tiles of a dataset."""
