"""The device-plugin kit: what every plugin does, whatever its hardware. A vendor supplies a `driver.Driver`."""
