type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: MeshAccessLog
name: audit
spec:
  to:
    - targetRef: { kind: Mesh }
      default:
        backends:
          - type: File
            file: { path: /dev/stdout, format: { type: Plain, plain: "%KUMA_DESTINATION_SERVICE% %RESPONSE_CODE%" } }
  rules: [{ default: { backends: [{ type: OpenTelemetry, openTelemetry: { endpoint: "logs.test:4317" } }] } }]
