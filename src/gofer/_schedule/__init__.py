"""Jobs and reminders. Loading an agent imports `phrases`, so nothing is imported here."""
