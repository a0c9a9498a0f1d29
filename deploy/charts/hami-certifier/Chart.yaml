apiVersion: v2
name: hami-certifier
description: The certifier, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: certifier
