type: Dataplane
name: shop
labels: { app: shop }
networking:
  address: 10.0.0.1
  outbound:
    - { port: 1080, tags: { kuma.io/service: db } }
---
type: Dataplane
name: apps
networking:
  address: 127.0.0.2
  inbound:
    - { port: 80, tags: { kuma.io/service: db, kuma.io/protocol: tcp } }
    - { port: 81, tags: { kuma.io/service: db-next, kuma.io/protocol: tcp } }
---
type: MeshTCPRoute
name: migration
spec:
  to:
    - targetRef: { kind: MeshService, name: db }
      rules:
        - default:
            backendRefs: [{ kind: MeshService, name: db, weight: 3 }, { kind: MeshService, name: db-next }]
