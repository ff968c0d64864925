apiVersion: v2
name: lanemap
description: Measures GPU nodes' links, labels the nodes, and steers pods to the best healthy ones
type: application
version: 0.1.0
appVersion: 0.1.0
