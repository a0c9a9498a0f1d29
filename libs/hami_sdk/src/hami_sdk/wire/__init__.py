"""The annotation formats that HAMi, its device plugins and its monitors exchange."""
