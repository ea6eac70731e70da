# `web` calls three services through its sidecar. Everything is on loopback.
type: Dataplane
name: web
labels: { app: web }
networking:
  address: 127.0.0.1
  outbound:
    - { port: 18001, backendRef: { kind: MeshService, name: orders, port: 80 } }
    - { port: 18002, backendRef: { kind: MeshService, name: orders, port: 9090 } }
    - { port: 18003, tags: { kuma.io/service: cache } }
---
# Kuma's 3.0 dialect: a MeshService selects Dataplanes, and declares its ports' protocols.
type: MeshService
name: orders
spec:
  selector: { dataplaneLabels: { matchLabels: { app: orders } } }
  ports:
    - { port: 80, targetPort: http, appProtocol: http }
    - { port: 9090, targetPort: grpc, appProtocol: grpc }
---
type: Dataplane
name: orders-1
labels: { app: orders }
networking:
  address: 127.0.0.1
  inbound:
    - { name: http, port: 18011, servicePort: 18021 }
    - { name: grpc, port: 18012, servicePort: 18022 }
---
# Kuma's 2.14 dialect: the service and its protocol come from tags. With no servicePort, callers reach it directly.
type: Dataplane
name: cache-1
networking:
  address: 127.0.0.1
  inbound:
    - port: 18023
      tags: { kuma.io/service: cache, kuma.io/protocol: tcp }
