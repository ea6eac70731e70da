type: Dataplane
name: cart-1
labels: { kuma.io/workload: cart }
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
---
type: MeshOpenTelemetryBackend
name: central
spec: { endpoint: { address: collector.test } }
---
type: MeshMetric
name: everything
spec:
  default:
    applications: [{ name: cart, port: 9100 }]
    backends:
      - { type: Prometheus, prometheus: {} }
      - type: OpenTelemetry
        openTelemetry:
          backendRef: { kind: MeshOpenTelemetryBackend, labels: { kuma.io/display-name: central } }
