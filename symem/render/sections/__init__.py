"""The sections of a derivation, as prose and displayed formulas."""
