"""The tests that every adapter must pass. `suite` gives each of them its `host`."""
