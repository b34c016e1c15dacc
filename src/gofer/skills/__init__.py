"""Methods in Markdown that a model loads when it needs them."""
