type: Dataplane
name: shop
labels: { app: shop }
networking:
  address: 10.0.0.1
  outbound:
    - { port: 1080, tags: { kuma.io/service: cart } }
---
type: Dataplane
name: apps
networking:
  address: 127.0.0.2
  inbound:
    - { port: 80, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
    - { port: 81, tags: { kuma.io/service: cart-next, kuma.io/protocol: http } }
---
type: MeshHTTPRoute
name: cart
spec:
  to:
    - targetRef: { kind: MeshService, name: cart }
      rules:
        - matches: [{ path: { type: PathPrefix, value: /v2 }, headers: [{ name: x-beta, value: "yes" }] }]
          default:
            backendRefs: [{ kind: MeshService, name: cart-next }]
            filters:
              - { type: URLRewrite, urlRewrite: { path: { type: ReplacePrefixMatch, replacePrefixMatch: /next } } }
              - { type: RequestHeaderModifier, requestHeaderModifier: { set: [{ name: x-api, value: v2 }] } }
        - matches: [{ path: { type: Exact, value: /basket } }]
          default:
            filters:
              - type: RequestRedirect
                requestRedirect: { statusCode: 301, path: { type: ReplaceFullPath, replaceFullPath: /cart } }
