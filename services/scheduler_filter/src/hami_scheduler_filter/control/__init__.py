"""Feeds `hami_sdk.scheduling` with watch events and the time, and carries out its plans in the live cluster."""
