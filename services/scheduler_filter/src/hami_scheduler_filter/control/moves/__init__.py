"""Plans moves and carries them out, for waiting pods, for failed cards and on request."""
