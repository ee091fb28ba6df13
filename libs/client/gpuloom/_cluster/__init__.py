"""The cluster's client: jobs for users, and a runner for the front ends."""
