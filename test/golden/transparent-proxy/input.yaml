# The proxy reaches each kind of service at a virtual IP, and one of them through its outbound list too.
type: Dataplane
name: web
labels: { app: web }
networking:
  address: 10.0.0.1
  transparentProxying: {}
  outbound:
    - { port: 7001, backendRef: { kind: MeshService, name: wiki, port: 8080 } }
---
type: MeshService
name: wiki
spec:
  selector: { dataplaneRef: { name: apps } }
  ports:
    - { port: 8080, targetPort: pages, appProtocol: http }
    # A UDP port gets no virtual listener.
    - { port: 514, targetPort: logs, appProtocol: udp }
---
type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { name: pages, port: 80 }
    - { name: logs, port: 514, protocol: udp }
    - { port: 5432, tags: { kuma.io/service: ledger, kuma.io/protocol: tcp } }
---
type: MeshExternalService
name: mail
spec:
  match: { type: HostnameGenerator, port: 25, protocol: tcp }
  endpoints: [{ address: 192.0.2.25, port: 25 }]
---
type: MeshTimeout
name: web-to-wiki
spec:
  targetRef: { kind: Dataplane, labels: { app: web } }
  to:
    - targetRef: { kind: MeshService, name: wiki }
      default: { http: { requestTimeout: 2s } }
