"""The Aiceberg guard."""
