"""Reads JSON files and lays out text, for the observers, the benchmark and the command line."""
