"""The contracts, the fold and the loop. Nothing here knows a provider, a store or a channel."""
