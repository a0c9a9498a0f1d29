"""The parts that every service shares: settings, listeners, health, logs, metrics, traces and a graceful stop."""
