"""The user's own data: `sample`, `detect`, `glrt`, and their results."""
