apiVersion: v2
name: hami-webhook
description: The admission webhook, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: webhook
