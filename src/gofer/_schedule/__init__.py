"""Jobs and reminders."""
