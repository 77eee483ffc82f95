"""How well a fit describes its data. Each file gives the checks that suit one kind of model."""
