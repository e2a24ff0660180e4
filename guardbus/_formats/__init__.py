"""Reading JSON files and laying out text, for the observers, the bench and the command line."""
