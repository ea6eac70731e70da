type: Dataplane
name: shop
labels: { app: shop }
networking:
  address: 10.0.0.1
  outbound:
    - { port: 1080, tags: { kuma.io/service: cart } }
    - { port: 1081, tags: { kuma.io/service: prices } }
    - { port: 1082, tags: { kuma.io/service: db } }
---
type: Dataplane
name: apps
networking:
  address: 127.0.0.2
  inbound:
    - { port: 80, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
    - { port: 81, tags: { kuma.io/service: prices, kuma.io/protocol: grpc } }
    - { port: 82, tags: { kuma.io/service: db, kuma.io/protocol: tcp } }
---
type: MeshHealthCheck
name: probes
spec:
  to:
    - targetRef: { kind: Mesh }
      default:
        interval: 7s
        unhealthyThreshold: 2
        http: { path: /alive, expectedStatuses: [200, 204] }
        grpc: { serviceName: prices.v1.Prices }
        tcp: { send: aGVsbG8=, receive: [d2VsY29tZQ==] }
