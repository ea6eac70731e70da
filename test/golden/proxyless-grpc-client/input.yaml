type: Dataplane
name: shop
networking: { address: 10.0.0.1 }
---
type: Dataplane
name: prices
networking:
  address: 127.0.0.2
  inbound:
    - { port: 50051, tags: { kuma.io/service: prices, kuma.io/protocol: grpc } }
    - { port: 50052, tags: { kuma.io/service: prices-next, kuma.io/protocol: grpc } }
---
type: MeshHTTPRoute
name: canary
spec:
  to:
    - targetRef: { kind: MeshService, name: prices }
      rules:
        - matches: [{ path: { type: PathPrefix, value: /prices.v1.Prices } }]
          default:
            backendRefs: [{ kind: MeshService, name: prices, weight: 4 }, { kind: MeshService, name: prices-next }]
