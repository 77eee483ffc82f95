"""Checked model -> `Derivation`: the log joint, the E-step, Q and the updates."""
