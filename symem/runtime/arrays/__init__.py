"""Array operations that generated code calls."""
