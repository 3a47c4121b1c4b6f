"""Testing a simulator against its likelihood."""
