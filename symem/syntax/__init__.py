"""Text -> tree, with a source span on every node."""
