"""A normal posterior whose precision links the members of several plates: crossed, nested and shared latents."""
