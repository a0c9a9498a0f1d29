apiVersion: v2
name: hami-device-plugin-hygon
description: The Hygon device plugin, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: device-plugin-hygon
