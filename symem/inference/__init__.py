"""What can be said about a fit beyond its estimates."""
