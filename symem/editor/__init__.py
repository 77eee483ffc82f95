"""Help with writing a model: a language server, and a cell magic for notebooks."""
