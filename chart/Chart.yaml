apiVersion: v2
name: meshloom
description: A Kuma-style service-mesh control plane
version: 0.1.0
appVersion: 0.1.0
# The sidecar is an init container that keeps running.
kubeVersion: ">=1.29.0-0"
