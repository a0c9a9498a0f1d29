"""HAMi's `device-config.yaml`: its sections, its defaults and its strict reader."""
