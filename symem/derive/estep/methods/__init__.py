"""The ways to eliminate a latent, one to a file."""
