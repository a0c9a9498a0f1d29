apiVersion: v2
name: hami-binder
description: The binder, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: binder
