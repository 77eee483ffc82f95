"""The search for the maximum: starts, iterations, stopping rules and warnings."""
