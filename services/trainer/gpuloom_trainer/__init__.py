"""The trainer service: fits forests to the samples in the store, and publishes them. Internal."""
