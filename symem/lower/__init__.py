"""`Derivation` -> schedule: what each pass over the data computes, as simple array steps."""
