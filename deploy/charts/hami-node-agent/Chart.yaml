apiVersion: v2
name: hami-node-agent
description: The node agent, by itself.
version: 0.1.0
appVersion: 0.1.0
annotations:
  hami.io/service: node-agent
