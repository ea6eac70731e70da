type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
    - { port: 81, servicePort: 8081, tags: { kuma.io/service: db, kuma.io/protocol: tcp } }
---
type: MeshRateLimit
name: modest
spec:
  rules:
    - default:
        local:
          http: { requestRate: { num: 30, interval: 2s }, onRateLimit: { status: 423 } }
          tcp: { connectionRate: { num: 5, interval: 1s } }
