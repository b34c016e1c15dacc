"""Everything that hooks into the loop."""
