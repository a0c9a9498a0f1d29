apiVersion: v2
name: hami-device-plugin-amd
description: The AMD device plugin, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: device-plugin-amd
