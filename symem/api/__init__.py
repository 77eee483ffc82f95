"""The objects that users hold. `symem` itself exports the public ones."""
