"""The simulator. It places with the same code as the scheduler."""
