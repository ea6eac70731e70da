type: Dataplane
name: web
networking:
  address: 10.0.0.1
  inbound: [{ port: 80, servicePort: 8080, tags: { kuma.io/service: web, kuma.io/protocol: http } }]
  outbound: [{ port: 1080, tags: { kuma.io/service: api } }]
---
type: Dataplane
name: api
networking:
  address: 127.0.0.2
  inbound:
    - { port: 80, tags: { kuma.io/service: api, kuma.io/protocol: http } }
    - { port: 81, tags: { kuma.io/service: api-next, kuma.io/protocol: http2 } }
---
type: MeshHTTPRoute
name: canary
spec:
  to:
    - targetRef: { kind: MeshService, name: api }
      rules:
        - matches: [{ method: GET }]
          default:
            backendRefs: [{ kind: MeshService, name: api, weight: 9 }, { kind: MeshService, name: api-next }]
---
type: MeshTimeout
name: canary
spec:
  to:
    - targetRef: { kind: MeshHTTPRoute, name: canary }
      default: { http: { requestTimeout: 2s } }
