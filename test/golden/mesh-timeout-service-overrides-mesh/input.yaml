type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: MeshTimeout
name: both-sides
spec:
  to:
    - { targetRef: { kind: Mesh }, default: { connectionTimeout: 3s, http: { requestTimeout: 9s } } }
    - { targetRef: { kind: MeshService, name: cart }, default: { http: { requestTimeout: 40s } } }
  rules: [{ default: { idleTimeout: 4m, http: { requestHeadersTimeout: 6s } } }]
