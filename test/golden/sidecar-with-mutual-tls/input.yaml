type: Mesh
name: default
mtls: { enabledBackend: ca, backends: [{ name: ca, type: builtin }] }
---
type: MeshService
name: cart
spec:
  selector: { dataplaneLabels: { matchLabels: { app: cart } } }
  ports: [{ port: 80, targetPort: web, appProtocol: http }]
---
type: Dataplane
name: cart-1
labels: { app: cart }
networking:
  address: 10.0.0.1
  inbound: [{ name: web, port: 8000, servicePort: 8080 }]
  outbound: [{ port: 1080, backendRef: { kind: MeshService, name: cart, port: 80 } }]
---
type: MeshTrafficPermission
name: everyone
spec:
  rules: [{ default: { allow: [{ spiffeID: { type: Prefix, value: "spiffe://default/" } }] } }]
