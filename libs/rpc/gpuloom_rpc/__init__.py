"""Settings, servers, channels, retries and errors that every service shares. Internal."""
