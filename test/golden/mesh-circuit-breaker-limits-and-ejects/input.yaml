type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: MeshCircuitBreaker
name: both-sides
spec:
  to:
    - targetRef: { kind: Mesh }
      default:
        connectionLimits: { maxRequests: 64 }
        outlierDetection: { baseEjectionTime: 45s, detectors: { gatewayFailures: { consecutive: 3 } } }
  rules: [{ default: { connectionLimits: { maxConnections: 32 } } }]
