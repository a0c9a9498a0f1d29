apiVersion: v2
name: hami-scheduler-filter
description: The scheduler filter, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: scheduler-filter
