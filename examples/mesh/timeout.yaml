type: MeshTimeout
name: orders
spec:
  targetRef: { kind: Dataplane, labels: { app: web } }
  to:
    - targetRef: { kind: MeshService, name: orders }
      default:
        http: { requestTimeout: 5s }
