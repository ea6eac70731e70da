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
type: MeshRetry
name: patient
spec:
  to:
    - targetRef: { kind: Mesh }
      default:
        http: { numRetries: 2, retryOn: ["503", HttpMethodGet], backOff: { baseInterval: 50ms } }
        grpc: { numRetries: 3, retryOn: [Unavailable], perTryTimeout: 4s }
        tcp: { maxConnectAttempt: 4 }
