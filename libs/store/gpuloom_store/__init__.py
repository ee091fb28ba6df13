"""The database: jobs, nodes, telemetry samples and versioned models. Internal."""
