"""Settings, `.env` files and prices."""
