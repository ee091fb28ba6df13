"""The scheduler service: the ledger of jobs and leases, and the executors that are up. Internal."""
