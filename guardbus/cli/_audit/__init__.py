"""What `guardbus report` makes of an audit file: a summary, for the terminal or as a page."""
