"""Folders: agents, tools and settings on disk."""
