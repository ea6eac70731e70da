type: Mesh
name: default
mtls: { enabledBackend: ca, backends: [{ name: ca, type: builtin }] }
---
type: Dataplane
name: edge
networking:
  address: 10.0.0.9
  gateway: { type: DELEGATED, tags: { kuma.io/service: edge } }
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
---
type: MeshTrafficPermission
name: everyone
spec:
  rules: [{ default: { allow: [{ spiffeID: { type: Prefix, value: "spiffe://default/" } }] } }]
---
type: MeshTimeout
name: gateways
spec:
  targetRef: { kind: MeshSubset, tags: { kuma.io/service: edge } }
  to: [{ targetRef: { kind: Mesh }, default: { http: { requestTimeout: 8s } } }]
