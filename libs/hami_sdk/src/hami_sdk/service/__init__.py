"""What every service is made of: settings, listeners, health, logs, metrics, traces and a graceful stop."""
