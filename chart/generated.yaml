apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshes.kuma.io
spec:
  group: kuma.io
  scope: Cluster
  names:
    kind: Mesh
    plural: meshes
    singular: mesh
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                skipCreatingInitialPolicies:
                  type: array
                  items:
                    type: string
                meshServices:
                  type: object
                  properties:
                    mode:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                mtls:
                  type: object
                  properties:
                    enabledBackend:
                      type: string
                    skipValidation:
                      type: boolean
                    backends:
                      type: array
                      maxItems: 8
                      items:
                        type: object
                        required:
                          - name
                          - type
                        properties:
                          name:
                            type: string
                          type:
                            type: string
                            enum:
                              - builtin
                              - provided
                          mode:
                            type: string
                            enum:
                              - STRICT
                              - PERMISSIVE
                          dpCert:
                            type: object
                            properties:
                              rotation:
                                type: object
                                properties:
                                  expiration:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              requestTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          rootChain:
                            type: object
                            properties:
                              requestTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          conf:
                            type: object
                            properties:
                              caCert:
                                type: object
                                properties:
                                  RSAbits:
                                    type: integer
                                    minimum: 2048
                                    maximum: 8192
                                  rsaBits:
                                    type: integer
                                    minimum: 2048
                                    maximum: 8192
                                  expiration:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              cert:
                                type: object
                                properties:
                                  type:
                                    type: string
                                    enum:
                                      - File
                                      - Secret
                                      - EnvVar
                                      - InsecureInline
                                  secretRef:
                                    type: object
                                    required:
                                      - name
                                    properties:
                                      kind:
                                        type: string
                                      name:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  envVar:
                                    type: object
                                    required:
                                      - name
                                    properties:
                                      name:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  insecureInline:
                                    type: object
                                    required:
                                      - value
                                    properties:
                                      value:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  file:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  secret:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  inline:
                                    type: string
                                  inlineString:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              key:
                                type: object
                                properties:
                                  type:
                                    type: string
                                    enum:
                                      - File
                                      - Secret
                                      - EnvVar
                                      - InsecureInline
                                  secretRef:
                                    type: object
                                    required:
                                      - name
                                    properties:
                                      kind:
                                        type: string
                                      name:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  envVar:
                                    type: object
                                    required:
                                      - name
                                    properties:
                                      name:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  insecureInline:
                                    type: object
                                    required:
                                      - value
                                    properties:
                                      value:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  file:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  secret:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  inline:
                                    type: string
                                  inlineString:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                constraints:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
                logging:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
                tracing:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
                metrics:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
                networking:
                  type: object
                  properties:
                    outbound:
                      type: object
                      properties:
                        passthrough:
                          type: boolean
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                routing:
                  type: object
                  properties:
                    localityAwareLoadBalancing:
                      type: boolean
                    zoneEgress:
                      type: boolean
                    defaultForbidMeshExternalServiceAccess:
                      type: boolean
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dataplanes.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: Dataplane
    plural: dataplanes
    singular: dataplane
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              required:
                - networking
              properties:
                networking:
                  type: object
                  required:
                    - address
                  properties:
                    address:
                      type: string
                    advertisedAddress:
                      type: string
                    inbound:
                      type: array
                      items:
                        type: object
                        required:
                          - port
                        properties:
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          address:
                            type: string
                          port:
                            type: integer
                          serviceAddress:
                            type: string
                          servicePort:
                            type: integer
                          protocol:
                            type: string
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          state:
                            type: string
                            enum:
                              - Ready
                              - NotReady
                              - Ignored
                          health:
                            type: object
                            properties:
                              ready:
                                type: boolean
                            x-kubernetes-preserve-unknown-fields: true
                          serviceProbe:
                            type: object
                            properties: {}
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    outbound:
                      type: array
                      items:
                        type: object
                        required:
                          - port
                        properties:
                          address:
                            type: string
                          port:
                            type: integer
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          backendRef:
                            type: object
                            required:
                              - kind
                            properties:
                              kind:
                                type: string
                                enum:
                                  - MeshService
                                  - MeshServiceSubset
                                  - MeshExternalService
                                  - MeshMultiZoneService
                              name:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              namespace:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              labels:
                                type: object
                                additionalProperties:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              sectionName:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              tags:
                                type: object
                                additionalProperties:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              proxyTypes:
                                type: array
                                items:
                                  type: string
                                  enum:
                                    - Sidecar
                                    - Gateway
                              mesh:
                                type: string
                              port:
                                type: integer
                              weight:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    gateway:
                      type: object
                      properties:
                        type:
                          type: string
                          enum:
                            - DELEGATED
                            - BUILTIN
                        tags:
                          type: object
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    admin:
                      type: object
                      properties: {}
                      x-kubernetes-preserve-unknown-fields: true
                    listeners:
                      type: array
                      items:
                        type: object
                        properties: {}
                        x-kubernetes-preserve-unknown-fields: true
                    transparentProxying:
                      type: object
                      properties:
                        ipFamilyMode:
                          type: string
                          enum:
                            - UnSpecified
                            - DualStack
                            - IPv4
                            - IPv6
                        redirectPortInbound:
                          type: integer
                        redirectPortOutbound:
                          type: integer
                        reachableServices:
                          type: array
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        reachableBackends:
                          type: object
                          properties:
                            refs:
                              type: array
                              items:
                                type: object
                                required:
                                  - kind
                                properties:
                                  kind:
                                    type: string
                                    enum:
                                      - MeshService
                                      - MeshExternalService
                                      - MeshMultiZoneService
                                  name:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  namespace:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  labels:
                                    type: object
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  port:
                                    type: integer
                                x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        directAccessServices:
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                metrics:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
                probes:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshservices.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshService
    plural: meshservices
    singular: meshservice
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                selector:
                  type: object
                  properties:
                    dataplaneTags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    dataplaneLabels:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    dataplaneRef:
                      type: object
                      required:
                        - name
                      properties:
                        name:
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                ports:
                  type: array
                  items:
                    type: object
                    required:
                      - port
                    properties:
                      name:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      port:
                        type: integer
                      targetPort:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      appProtocol:
                        type: string
                    x-kubernetes-preserve-unknown-fields: true
                trafficDistribution:
                  type: string
                identities:
                  type: array
                  items:
                    type: object
                    required:
                      - type
                      - value
                    properties:
                      type:
                        type: string
                        enum:
                          - ServiceTag
                          - SpiffeID
                      value:
                        type: string
                    x-kubernetes-preserve-unknown-fields: true
                state:
                  type: string
                  enum:
                    - Available
                    - Unavailable
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshexternalservices.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshExternalService
    plural: meshexternalservices
    singular: meshexternalservice
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              required:
                - match
              properties:
                match:
                  type: object
                  required:
                    - port
                  properties:
                    type:
                      type: string
                      enum:
                        - HostnameGenerator
                    port:
                      type: integer
                    protocol:
                      type: string
                      enum:
                        - tcp
                        - grpc
                        - http
                        - http2
                  x-kubernetes-preserve-unknown-fields: true
                endpoints:
                  type: array
                  items:
                    type: object
                    required:
                      - address
                      - port
                    properties:
                      address:
                        type: string
                      port:
                        type: integer
                      priority:
                        type: integer
                        minimum: 0
                        maximum: 128
                    x-kubernetes-preserve-unknown-fields: true
                extension:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
                tls:
                  type: object
                  properties:
                    enabled:
                      type: boolean
                    allowRenegotiation:
                      type: boolean
                    version:
                      type: object
                      properties:
                        min:
                          type: string
                          enum:
                            - TLSAuto
                            - TLS10
                            - TLS11
                            - TLS12
                            - TLS13
                        max:
                          type: string
                          enum:
                            - TLSAuto
                            - TLS10
                            - TLS11
                            - TLS12
                            - TLS13
                      x-kubernetes-preserve-unknown-fields: true
                    verification:
                      type: object
                      properties:
                        caCert:
                          type: object
                          properties:
                            type:
                              type: string
                              enum:
                                - File
                                - Secret
                                - EnvVar
                                - InsecureInline
                            secretRef:
                              type: object
                              required:
                                - name
                              properties:
                                kind:
                                  type: string
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            envVar:
                              type: object
                              required:
                                - name
                              properties:
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            insecureInline:
                              type: object
                              required:
                                - value
                              properties:
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            file:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            inline:
                              type: string
                            inlineString:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        clientCert:
                          type: object
                          properties:
                            type:
                              type: string
                              enum:
                                - File
                                - Secret
                                - EnvVar
                                - InsecureInline
                            secretRef:
                              type: object
                              required:
                                - name
                              properties:
                                kind:
                                  type: string
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            envVar:
                              type: object
                              required:
                                - name
                              properties:
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            insecureInline:
                              type: object
                              required:
                                - value
                              properties:
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            file:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            inline:
                              type: string
                            inlineString:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        clientKey:
                          type: object
                          properties:
                            type:
                              type: string
                              enum:
                                - File
                                - Secret
                                - EnvVar
                                - InsecureInline
                            secretRef:
                              type: object
                              required:
                                - name
                              properties:
                                kind:
                                  type: string
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            envVar:
                              type: object
                              required:
                                - name
                              properties:
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            insecureInline:
                              type: object
                              required:
                                - value
                              properties:
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            file:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            inline:
                              type: string
                            inlineString:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        serverName:
                          type: string
                        mode:
                          type: string
                          enum:
                            - SkipSAN
                            - SkipCA
                            - Secured
                            - SkipAll
                        subjectAltNames:
                          type: array
                          items:
                            type: object
                            required:
                              - value
                            properties:
                              type:
                                type: string
                                enum:
                                  - Exact
                                  - Prefix
                              value:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: externalservices.kuma.io
spec:
  group: kuma.io
  scope: Cluster
  names:
    kind: ExternalService
    plural: externalservices
    singular: externalservice
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              required:
                - tags
                - networking
              properties:
                tags:
                  type: object
                  additionalProperties:
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                networking:
                  type: object
                  required:
                    - address
                  properties:
                    address:
                      type: string
                    disableHostDNSEntry:
                      type: boolean
                    tls:
                      type: object
                      properties:
                        caCert:
                          type: object
                          properties:
                            type:
                              type: string
                              enum:
                                - File
                                - Secret
                                - EnvVar
                                - InsecureInline
                            secretRef:
                              type: object
                              required:
                                - name
                              properties:
                                kind:
                                  type: string
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            envVar:
                              type: object
                              required:
                                - name
                              properties:
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            insecureInline:
                              type: object
                              required:
                                - value
                              properties:
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            file:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            inline:
                              type: string
                            inlineString:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        clientCert:
                          type: object
                          properties:
                            type:
                              type: string
                              enum:
                                - File
                                - Secret
                                - EnvVar
                                - InsecureInline
                            secretRef:
                              type: object
                              required:
                                - name
                              properties:
                                kind:
                                  type: string
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            envVar:
                              type: object
                              required:
                                - name
                              properties:
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            insecureInline:
                              type: object
                              required:
                                - value
                              properties:
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            file:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            inline:
                              type: string
                            inlineString:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        clientKey:
                          type: object
                          properties:
                            type:
                              type: string
                              enum:
                                - File
                                - Secret
                                - EnvVar
                                - InsecureInline
                            secretRef:
                              type: object
                              required:
                                - name
                              properties:
                                kind:
                                  type: string
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            envVar:
                              type: object
                              required:
                                - name
                              properties:
                                name:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            insecureInline:
                              type: object
                              required:
                                - value
                              properties:
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            file:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            secret:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            inline:
                              type: string
                            inlineString:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        serverName:
                          type: string
                        enabled:
                          type: boolean
                        allowRenegotiation:
                          type: boolean
                        skipHostnameVerification:
                          type: boolean
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostnamegenerators.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: HostnameGenerator
    plural: hostnamegenerators
    singular: hostnamegenerator
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              required:
                - selector
                - template
              properties:
                selector:
                  type: object
                  properties:
                    meshService:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    meshExternalService:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    meshMultiZoneService:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                template:
                  type: string
                extension:
                  type: object
                  properties: {}
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: loadbalancers.meshloom.io
spec:
  group: meshloom.io
  scope: Cluster
  names:
    kind: LoadBalancer
    plural: loadbalancers
    singular: loadbalancer
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                addresses:
                  type: array
                  maxItems: 256
                  items:
                    type: string
                loadBalancerClass:
                  nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshidentities.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshIdentity
    plural: meshidentities
    singular: meshidentity
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                selector:
                  type: object
                  properties:
                    dataplane:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                spiffeID:
                  type: object
                  properties:
                    trustDomain:
                      type: string
                    path:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                provider:
                  type: object
                  required:
                    - type
                  properties:
                    type:
                      type: string
                      enum:
                        - Bundled
                        - Spire
                        - Extension
                    bundled:
                      type: object
                      properties:
                        autogenerate:
                          type: object
                          properties:
                            enabled:
                              type: boolean
                          x-kubernetes-preserve-unknown-fields: true
                        ca:
                          type: object
                          required:
                            - certificate
                            - privateKey
                          properties:
                            certificate:
                              type: object
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - File
                                    - Secret
                                    - EnvVar
                                    - InsecureInline
                                secretRef:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    kind:
                                      type: string
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                envVar:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                insecureInline:
                                  type: object
                                  required:
                                    - value
                                  properties:
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                file:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                secret:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                inline:
                                  type: string
                                inlineString:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            privateKey:
                              type: object
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - File
                                    - Secret
                                    - EnvVar
                                    - InsecureInline
                                secretRef:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    kind:
                                      type: string
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                envVar:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                insecureInline:
                                  type: object
                                  required:
                                    - value
                                  properties:
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                file:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                secret:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                inline:
                                  type: string
                                inlineString:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        certificateParameters:
                          type: object
                          properties:
                            expiry:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        insecureAllowSelfSigned:
                          type: boolean
                        meshTrustCreation:
                          type: string
                          enum:
                            - Enabled
                            - Disabled
                      x-kubernetes-preserve-unknown-fields: true
                    spire:
                      type: object
                      properties:
                        agent:
                          type: object
                          properties:
                            timeout:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    extension:
                      type: object
                      required:
                        - name
                      properties:
                        name:
                          type: string
                        config:
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshtrusts.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshTrust
    plural: meshtrusts
    singular: meshtrust
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              required:
                - trustDomain
                - caBundles
              properties:
                trustDomain:
                  type: string
                caBundles:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required:
                      - type
                      - pem
                    properties:
                      type:
                        type: string
                        enum:
                          - Pem
                      pem:
                        type: object
                        required:
                          - value
                        properties:
                          value:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                origin:
                  type: object
                  properties:
                    kri:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshhttproutes.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshHTTPRoute
    plural: meshhttproutes
    singular: meshhttproute
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - rules
                      - targetRef
                    properties:
                      hostnames:
                        type: array
                        items:
                          type: string
                      rules:
                        type: array
                        items:
                          type: object
                          required:
                            - matches
                          properties:
                            matches:
                              type: array
                              minItems: 1
                              items:
                                type: object
                                properties:
                                  path:
                                    type: object
                                    required:
                                      - type
                                      - value
                                    properties:
                                      type:
                                        type: string
                                        enum:
                                          - Exact
                                          - PathPrefix
                                          - RegularExpression
                                      value:
                                        type: string
                                    x-kubernetes-preserve-unknown-fields: true
                                  method:
                                    type: string
                                    enum:
                                      - CONNECT
                                      - DELETE
                                      - GET
                                      - HEAD
                                      - OPTIONS
                                      - PATCH
                                      - POST
                                      - PUT
                                      - TRACE
                                  queryParams:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - type
                                        - name
                                        - value
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Exact
                                            - RegularExpression
                                        name:
                                          type: string
                                        value:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  headers:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - name
                                      properties:
                                        name:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        type:
                                          type: string
                                          enum:
                                            - Exact
                                            - Present
                                            - RegularExpression
                                            - Absent
                                            - Prefix
                                        value:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            default:
                              type: object
                              properties:
                                filters:
                                  type: array
                                  items:
                                    type: object
                                    required:
                                      - type
                                    properties:
                                      type:
                                        type: string
                                        enum:
                                          - RequestHeaderModifier
                                          - ResponseHeaderModifier
                                          - RequestRedirect
                                          - URLRewrite
                                          - RequestMirror
                                      requestHeaderModifier:
                                        type: object
                                        properties:
                                          set:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          add:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          remove:
                                            type: array
                                            maxItems: 16
                                            items:
                                              nullable: true
                                              x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      responseHeaderModifier:
                                        type: object
                                        properties:
                                          set:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          add:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          remove:
                                            type: array
                                            maxItems: 16
                                            items:
                                              nullable: true
                                              x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      requestRedirect:
                                        type: object
                                        properties:
                                          scheme:
                                            type: string
                                            enum:
                                              - http
                                              - https
                                          hostname:
                                            type: string
                                          path:
                                            type: object
                                            required:
                                              - type
                                            properties:
                                              type:
                                                type: string
                                                enum:
                                                  - ReplaceFullPath
                                                  - ReplacePrefixMatch
                                              replaceFullPath:
                                                type: string
                                              replacePrefixMatch:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          port:
                                            type: integer
                                          statusCode:
                                            type: number
                                            enum:
                                              - 301
                                              - 302
                                              - 303
                                              - 307
                                              - 308
                                        x-kubernetes-preserve-unknown-fields: true
                                      urlRewrite:
                                        type: object
                                        properties:
                                          hostname:
                                            type: string
                                          path:
                                            type: object
                                            required:
                                              - type
                                            properties:
                                              type:
                                                type: string
                                                enum:
                                                  - ReplaceFullPath
                                                  - ReplacePrefixMatch
                                              replaceFullPath:
                                                type: string
                                              replacePrefixMatch:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          hostToBackendHostname:
                                            type: boolean
                                        x-kubernetes-preserve-unknown-fields: true
                                      requestMirror:
                                        type: object
                                        required:
                                          - backendRef
                                        properties:
                                          backendRef:
                                            type: object
                                            required:
                                              - kind
                                            properties:
                                              kind:
                                                type: string
                                                enum:
                                                  - MeshService
                                                  - MeshServiceSubset
                                                  - MeshExternalService
                                                  - MeshMultiZoneService
                                              name:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              namespace:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              labels:
                                                type: object
                                                additionalProperties:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              sectionName:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              tags:
                                                type: object
                                                additionalProperties:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              proxyTypes:
                                                type: array
                                                items:
                                                  type: string
                                                  enum:
                                                    - Sidecar
                                                    - Gateway
                                              mesh:
                                                type: string
                                              port:
                                                type: integer
                                              weight:
                                                type: integer
                                                minimum: 0
                                                maximum: 4294967295
                                            x-kubernetes-preserve-unknown-fields: true
                                          percentage:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                backendRefs:
                                  type: array
                                  items:
                                    type: object
                                    required:
                                      - kind
                                    properties:
                                      kind:
                                        type: string
                                        enum:
                                          - MeshService
                                          - MeshServiceSubset
                                          - MeshExternalService
                                          - MeshMultiZoneService
                                      name:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      namespace:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      labels:
                                        type: object
                                        additionalProperties:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      sectionName:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      tags:
                                        type: object
                                        additionalProperties:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      proxyTypes:
                                        type: array
                                        items:
                                          type: string
                                          enum:
                                            - Sidecar
                                            - Gateway
                                      mesh:
                                        type: string
                                      port:
                                        type: integer
                                      weight:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshtcproutes.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshTCPRoute
    plural: meshtcproutes
    singular: meshtcproute
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - rules
                      - targetRef
                    properties:
                      rules:
                        type: array
                        maxItems: 1
                        items:
                          type: object
                          required:
                            - default
                          properties:
                            default:
                              type: object
                              required:
                                - backendRefs
                              properties:
                                backendRefs:
                                  type: array
                                  minItems: 1
                                  items:
                                    type: object
                                    required:
                                      - kind
                                    properties:
                                      kind:
                                        type: string
                                        enum:
                                          - MeshService
                                          - MeshServiceSubset
                                          - MeshExternalService
                                          - MeshMultiZoneService
                                      name:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      namespace:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      labels:
                                        type: object
                                        additionalProperties:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      sectionName:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                      tags:
                                        type: object
                                        additionalProperties:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      proxyTypes:
                                        type: array
                                        items:
                                          type: string
                                          enum:
                                            - Sidecar
                                            - Gateway
                                      mesh:
                                        type: string
                                      port:
                                        type: integer
                                      weight:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshtimeouts.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshTimeout
    plural: meshtimeouts
    singular: meshtimeout
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                        - MeshHTTPRoute
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                              - MeshHTTPRoute
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          connectionTimeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          idleTimeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          http:
                            type: object
                            properties:
                              requestTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              streamIdleTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxStreamDuration:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxConnectionDuration:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              requestHeadersTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          connectionTimeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          idleTimeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          http:
                            type: object
                            properties:
                              requestTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              streamIdleTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxStreamDuration:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxConnectionDuration:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              requestHeadersTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          connectionTimeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          idleTimeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          http:
                            type: object
                            properties:
                              requestTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              streamIdleTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxStreamDuration:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxConnectionDuration:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              requestHeadersTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshretries.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshRetry
    plural: meshretries
    singular: meshretry
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                        - MeshHTTPRoute
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                              - MeshHTTPRoute
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          tcp:
                            type: object
                            properties:
                              maxConnectAttempt:
                                type: integer
                                minimum: 1
                                maximum: 1000
                            x-kubernetes-preserve-unknown-fields: true
                          http:
                            type: object
                            properties:
                              numRetries:
                                type: integer
                                minimum: 0
                                maximum: 1000
                              perTryTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              backOff:
                                type: object
                                properties:
                                  baseInterval:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxInterval:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              rateLimitedBackOff:
                                type: object
                                properties:
                                  maxInterval:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  resetHeaders:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - name
                                        - format
                                      properties:
                                        name:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        format:
                                          type: string
                                          enum:
                                            - Seconds
                                            - UnixTimestamp
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              retryOn:
                                type: array
                                items:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              retriableRequestHeaders:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Present
                                        - RegularExpression
                                        - Absent
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              retriableResponseHeaders:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Present
                                        - RegularExpression
                                        - Absent
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              hostSelection:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - predicate
                                  properties:
                                    predicate:
                                      type: string
                                      enum:
                                        - OmitPreviousHosts
                                        - OmitHostsWithTags
                                        - OmitPreviousPriorities
                                    tags:
                                      type: object
                                      additionalProperties:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    updateFrequency:
                                      type: integer
                                      minimum: 1
                                      maximum: 1000
                                  x-kubernetes-preserve-unknown-fields: true
                              hostSelectionMaxAttempts:
                                type: integer
                                minimum: 0
                                maximum: 1000
                            x-kubernetes-preserve-unknown-fields: true
                          grpc:
                            type: object
                            properties:
                              numRetries:
                                type: integer
                                minimum: 0
                                maximum: 1000
                              perTryTimeout:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              backOff:
                                type: object
                                properties:
                                  baseInterval:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxInterval:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              rateLimitedBackOff:
                                type: object
                                properties:
                                  maxInterval:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  resetHeaders:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - name
                                        - format
                                      properties:
                                        name:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        format:
                                          type: string
                                          enum:
                                            - Seconds
                                            - UnixTimestamp
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              retryOn:
                                type: array
                                items:
                                  type: string
                                  enum:
                                    - Canceled
                                    - DeadlineExceeded
                                    - Internal
                                    - ResourceExhausted
                                    - Unavailable
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshhealthchecks.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshHealthCheck
    plural: meshhealthchecks
    singular: meshhealthcheck
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          interval:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          timeout:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          unhealthyThreshold:
                            type: integer
                            minimum: 1
                            maximum: 4294967295
                          healthyThreshold:
                            type: integer
                            minimum: 1
                            maximum: 4294967295
                          initialJitter:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          intervalJitter:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          intervalJitterPercent:
                            type: integer
                            minimum: 0
                            maximum: 100
                          healthyPanicThreshold:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          failTrafficOnPanic:
                            type: boolean
                          eventLogPath:
                            type: string
                          alwaysLogHealthCheckFailures:
                            type: boolean
                          noTrafficInterval:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          reuseConnection:
                            type: boolean
                          tcp:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              send:
                                type: string
                              receive:
                                type: array
                                items:
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                          http:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              path:
                                type: string
                              requestHeadersToAdd:
                                type: object
                                properties:
                                  set:
                                    type: array
                                    maxItems: 16
                                    items:
                                      type: object
                                      required:
                                        - name
                                        - value
                                      properties:
                                        name:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        value:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  add:
                                    type: array
                                    maxItems: 16
                                    items:
                                      type: object
                                      required:
                                        - name
                                        - value
                                      properties:
                                        name:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        value:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              expectedStatuses:
                                type: array
                                items:
                                  type: integer
                                  minimum: 100
                                  maximum: 599
                            x-kubernetes-preserve-unknown-fields: true
                          grpc:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              serviceName:
                                type: string
                              authority:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshcircuitbreakers.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshCircuitBreaker
    plural: meshcircuitbreakers
    singular: meshcircuitbreaker
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          connectionLimits:
                            type: object
                            properties:
                              maxConnections:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxConnectionPools:
                                type: integer
                                minimum: 1
                                maximum: 4294967295
                              maxPendingRequests:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxRequests:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxRetries:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                            x-kubernetes-preserve-unknown-fields: true
                          outlierDetection:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              interval:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              baseEjectionTime:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxEjectionPercent:
                                type: integer
                                minimum: 0
                                maximum: 100
                              splitExternalAndLocalErrors:
                                type: boolean
                              healthyPanicThreshold:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              detectors:
                                type: object
                                properties:
                                  totalFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  gatewayFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  localOriginFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  successRate:
                                    type: object
                                    properties:
                                      minimumHosts:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      requestVolume:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      standardDeviationFactor:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  failurePercentage:
                                    type: object
                                    properties:
                                      minimumHosts:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      requestVolume:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      threshold:
                                        type: integer
                                        minimum: 0
                                        maximum: 100
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          connectionLimits:
                            type: object
                            properties:
                              maxConnections:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxConnectionPools:
                                type: integer
                                minimum: 1
                                maximum: 4294967295
                              maxPendingRequests:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxRequests:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxRetries:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                            x-kubernetes-preserve-unknown-fields: true
                          outlierDetection:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              interval:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              baseEjectionTime:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxEjectionPercent:
                                type: integer
                                minimum: 0
                                maximum: 100
                              splitExternalAndLocalErrors:
                                type: boolean
                              healthyPanicThreshold:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              detectors:
                                type: object
                                properties:
                                  totalFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  gatewayFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  localOriginFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  successRate:
                                    type: object
                                    properties:
                                      minimumHosts:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      requestVolume:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      standardDeviationFactor:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  failurePercentage:
                                    type: object
                                    properties:
                                      minimumHosts:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      requestVolume:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      threshold:
                                        type: integer
                                        minimum: 0
                                        maximum: 100
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          connectionLimits:
                            type: object
                            properties:
                              maxConnections:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxConnectionPools:
                                type: integer
                                minimum: 1
                                maximum: 4294967295
                              maxPendingRequests:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxRequests:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                              maxRetries:
                                type: integer
                                minimum: 0
                                maximum: 4294967295
                            x-kubernetes-preserve-unknown-fields: true
                          outlierDetection:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              interval:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              baseEjectionTime:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxEjectionPercent:
                                type: integer
                                minimum: 0
                                maximum: 100
                              splitExternalAndLocalErrors:
                                type: boolean
                              healthyPanicThreshold:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              detectors:
                                type: object
                                properties:
                                  totalFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  gatewayFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  localOriginFailures:
                                    type: object
                                    properties:
                                      consecutive:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                    x-kubernetes-preserve-unknown-fields: true
                                  successRate:
                                    type: object
                                    properties:
                                      minimumHosts:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      requestVolume:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      standardDeviationFactor:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  failurePercentage:
                                    type: object
                                    properties:
                                      minimumHosts:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      requestVolume:
                                        type: integer
                                        minimum: 0
                                        maximum: 4294967295
                                      threshold:
                                        type: integer
                                        minimum: 0
                                        maximum: 100
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshloadbalancingstrategies.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshLoadBalancingStrategy
    plural: meshloadbalancingstrategies
    singular: meshloadbalancingstrategy
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                        - MeshHTTPRoute
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                              - MeshHTTPRoute
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          hashPolicies:
                            type: array
                            items:
                              type: object
                              required:
                                - type
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Header
                                    - Cookie
                                    - Connection
                                    - SourceIP
                                    - QueryParameter
                                    - FilterState
                                terminal:
                                  type: boolean
                                header:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                cookie:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      type: string
                                    ttl:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    path:
                                      type: string
                                  x-kubernetes-preserve-unknown-fields: true
                                connection:
                                  type: object
                                  properties:
                                    sourceIP:
                                      type: boolean
                                  x-kubernetes-preserve-unknown-fields: true
                                queryParameter:
                                  type: object
                                  required:
                                    - name
                                  properties:
                                    name:
                                      type: string
                                  x-kubernetes-preserve-unknown-fields: true
                                filterState:
                                  type: object
                                  required:
                                    - key
                                  properties:
                                    key:
                                      type: string
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          loadBalancer:
                            type: object
                            required:
                              - type
                            properties:
                              type:
                                type: string
                                enum:
                                  - RoundRobin
                                  - LeastRequest
                                  - RingHash
                                  - Random
                                  - Maglev
                              roundRobin:
                                type: object
                                properties: {}
                                x-kubernetes-preserve-unknown-fields: true
                              random:
                                type: object
                                properties: {}
                                x-kubernetes-preserve-unknown-fields: true
                              leastRequest:
                                type: object
                                properties:
                                  choiceCount:
                                    type: integer
                                    minimum: 2
                                    maximum: 4294967295
                                  activeRequestBias:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              ringHash:
                                type: object
                                properties:
                                  hashFunction:
                                    type: string
                                    enum:
                                      - XXHash
                                      - MurmurHash2
                                  minRingSize:
                                    type: integer
                                    minimum: 1
                                    maximum: 8000000
                                  maxRingSize:
                                    type: integer
                                    minimum: 1
                                    maximum: 8000000
                                  hashPolicies:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Header
                                            - Cookie
                                            - Connection
                                            - SourceIP
                                            - QueryParameter
                                            - FilterState
                                        terminal:
                                          type: boolean
                                        header:
                                          type: object
                                          required:
                                            - name
                                          properties:
                                            name:
                                              nullable: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        cookie:
                                          type: object
                                          required:
                                            - name
                                          properties:
                                            name:
                                              type: string
                                            ttl:
                                              nullable: true
                                              x-kubernetes-preserve-unknown-fields: true
                                            path:
                                              type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                        connection:
                                          type: object
                                          properties:
                                            sourceIP:
                                              type: boolean
                                          x-kubernetes-preserve-unknown-fields: true
                                        queryParameter:
                                          type: object
                                          required:
                                            - name
                                          properties:
                                            name:
                                              type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                        filterState:
                                          type: object
                                          required:
                                            - key
                                          properties:
                                            key:
                                              type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              maglev:
                                type: object
                                properties:
                                  tableSize:
                                    type: integer
                                    minimum: 2
                                    maximum: 5000011
                                  hashPolicies:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Header
                                            - Cookie
                                            - Connection
                                            - SourceIP
                                            - QueryParameter
                                            - FilterState
                                        terminal:
                                          type: boolean
                                        header:
                                          type: object
                                          required:
                                            - name
                                          properties:
                                            name:
                                              nullable: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        cookie:
                                          type: object
                                          required:
                                            - name
                                          properties:
                                            name:
                                              type: string
                                            ttl:
                                              nullable: true
                                              x-kubernetes-preserve-unknown-fields: true
                                            path:
                                              type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                        connection:
                                          type: object
                                          properties:
                                            sourceIP:
                                              type: boolean
                                          x-kubernetes-preserve-unknown-fields: true
                                        queryParameter:
                                          type: object
                                          required:
                                            - name
                                          properties:
                                            name:
                                              type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                        filterState:
                                          type: object
                                          required:
                                            - key
                                          properties:
                                            key:
                                              type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          localityAwareness:
                            type: object
                            properties:
                              disabled:
                                type: boolean
                              localZone:
                                type: object
                                properties:
                                  affinityTags:
                                    type: array
                                    maxItems: 9
                                    items:
                                      type: object
                                      required:
                                        - key
                                      properties:
                                        key:
                                          type: string
                                        weight:
                                          type: integer
                                          minimum: 1
                                          maximum: 400000000
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              crossZone:
                                type: object
                                properties:
                                  failover:
                                    type: array
                                    items:
                                      type: object
                                      required:
                                        - to
                                      properties:
                                        from:
                                          type: object
                                          required:
                                            - zones
                                          properties:
                                            zones:
                                              type: array
                                              items:
                                                type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                        to:
                                          type: object
                                          required:
                                            - type
                                          properties:
                                            type:
                                              type: string
                                              enum:
                                                - None
                                                - Only
                                                - Any
                                                - AnyExcept
                                            zones:
                                              type: array
                                              items:
                                                type: string
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  failoverThreshold:
                                    type: object
                                    required:
                                      - percentage
                                    properties:
                                      percentage:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshratelimits.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshRateLimit
    plural: meshratelimits
    singular: meshratelimit
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          local:
                            type: object
                            properties:
                              http:
                                type: object
                                properties:
                                  disabled:
                                    type: boolean
                                  requestRate:
                                    type: object
                                    required:
                                      - num
                                      - interval
                                    properties:
                                      num:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                      interval:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  onRateLimit:
                                    type: object
                                    properties:
                                      status:
                                        type: integer
                                        minimum: 400
                                      headers:
                                        type: object
                                        properties:
                                          set:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          add:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              tcp:
                                type: object
                                properties:
                                  disabled:
                                    type: boolean
                                  connectionRate:
                                    type: object
                                    required:
                                      - num
                                      - interval
                                    properties:
                                      num:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                      interval:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          local:
                            type: object
                            properties:
                              http:
                                type: object
                                properties:
                                  disabled:
                                    type: boolean
                                  requestRate:
                                    type: object
                                    required:
                                      - num
                                      - interval
                                    properties:
                                      num:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                      interval:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  onRateLimit:
                                    type: object
                                    properties:
                                      status:
                                        type: integer
                                        minimum: 400
                                      headers:
                                        type: object
                                        properties:
                                          set:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          add:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              tcp:
                                type: object
                                properties:
                                  disabled:
                                    type: boolean
                                  connectionRate:
                                    type: object
                                    required:
                                      - num
                                      - interval
                                    properties:
                                      num:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                      interval:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          local:
                            type: object
                            properties:
                              http:
                                type: object
                                properties:
                                  disabled:
                                    type: boolean
                                  requestRate:
                                    type: object
                                    required:
                                      - num
                                      - interval
                                    properties:
                                      num:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                      interval:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  onRateLimit:
                                    type: object
                                    properties:
                                      status:
                                        type: integer
                                        minimum: 400
                                      headers:
                                        type: object
                                        properties:
                                          set:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                          add:
                                            type: array
                                            maxItems: 16
                                            items:
                                              type: object
                                              required:
                                                - name
                                                - value
                                              properties:
                                                name:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                                value:
                                                  nullable: true
                                                  x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              tcp:
                                type: object
                                properties:
                                  disabled:
                                    type: boolean
                                  connectionRate:
                                    type: object
                                    required:
                                      - num
                                      - interval
                                    properties:
                                      num:
                                        type: integer
                                        minimum: 1
                                        maximum: 4294967295
                                      interval:
                                        nullable: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshfaultinjections.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshFaultInjection
    plural: meshfaultinjections
    singular: meshfaultinjection
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                        - MeshHTTPRoute
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                              - MeshHTTPRoute
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          http:
                            type: array
                            items:
                              type: object
                              properties:
                                abort:
                                  type: object
                                  required:
                                    - httpStatus
                                    - percentage
                                  properties:
                                    httpStatus:
                                      type: integer
                                      minimum: 200
                                      maximum: 599
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                delay:
                                  type: object
                                  required:
                                    - value
                                    - percentage
                                  properties:
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                responseBandwidth:
                                  type: object
                                  required:
                                    - limit
                                    - percentage
                                  properties:
                                    limit:
                                      type: string
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          http:
                            type: array
                            items:
                              type: object
                              properties:
                                abort:
                                  type: object
                                  required:
                                    - httpStatus
                                    - percentage
                                  properties:
                                    httpStatus:
                                      type: integer
                                      minimum: 200
                                      maximum: 599
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                delay:
                                  type: object
                                  required:
                                    - value
                                    - percentage
                                  properties:
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                responseBandwidth:
                                  type: object
                                  required:
                                    - limit
                                    - percentage
                                  properties:
                                    limit:
                                      type: string
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          http:
                            type: array
                            items:
                              type: object
                              properties:
                                abort:
                                  type: object
                                  required:
                                    - httpStatus
                                    - percentage
                                  properties:
                                    httpStatus:
                                      type: integer
                                      minimum: 200
                                      maximum: 599
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                delay:
                                  type: object
                                  required:
                                    - value
                                    - percentage
                                  properties:
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                responseBandwidth:
                                  type: object
                                  required:
                                    - limit
                                    - percentage
                                  properties:
                                    limit:
                                      type: string
                                    percentage:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshaccesslogs.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshAccessLog
    plural: meshaccesslogs
    singular: meshaccesslog
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                        - MeshHTTPRoute
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                to:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                              - MeshExternalService
                              - MeshMultiZoneService
                              - MeshHTTPRoute
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          backends:
                            type: array
                            items:
                              type: object
                              required:
                                - type
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - File
                                    - Tcp
                                    - OpenTelemetry
                                file:
                                  type: object
                                  required:
                                    - path
                                  properties:
                                    path:
                                      type: string
                                    format:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Plain
                                            - Json
                                        plain:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        json:
                                          type: array
                                          minItems: 1
                                          items:
                                            type: object
                                            required:
                                              - key
                                              - value
                                            properties:
                                              key:
                                                type: string
                                              value:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        omitEmptyValues:
                                          type: boolean
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                tcp:
                                  type: object
                                  required:
                                    - address
                                  properties:
                                    address:
                                      type: string
                                    format:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Plain
                                            - Json
                                        plain:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        json:
                                          type: array
                                          minItems: 1
                                          items:
                                            type: object
                                            required:
                                              - key
                                              - value
                                            properties:
                                              key:
                                                type: string
                                              value:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        omitEmptyValues:
                                          type: boolean
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                openTelemetry:
                                  type: object
                                  properties:
                                    endpoint:
                                      type: string
                                    backendRef:
                                      type: object
                                      required:
                                        - kind
                                      properties:
                                        kind:
                                          type: string
                                          enum:
                                            - MeshOpenTelemetryBackend
                                        labels:
                                          type: object
                                          additionalProperties:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    attributes:
                                      type: array
                                      items:
                                        type: object
                                        required:
                                          - key
                                          - value
                                        properties:
                                          key:
                                            type: string
                                          value:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    body:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          backends:
                            type: array
                            items:
                              type: object
                              required:
                                - type
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - File
                                    - Tcp
                                    - OpenTelemetry
                                file:
                                  type: object
                                  required:
                                    - path
                                  properties:
                                    path:
                                      type: string
                                    format:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Plain
                                            - Json
                                        plain:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        json:
                                          type: array
                                          minItems: 1
                                          items:
                                            type: object
                                            required:
                                              - key
                                              - value
                                            properties:
                                              key:
                                                type: string
                                              value:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        omitEmptyValues:
                                          type: boolean
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                tcp:
                                  type: object
                                  required:
                                    - address
                                  properties:
                                    address:
                                      type: string
                                    format:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Plain
                                            - Json
                                        plain:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        json:
                                          type: array
                                          minItems: 1
                                          items:
                                            type: object
                                            required:
                                              - key
                                              - value
                                            properties:
                                              key:
                                                type: string
                                              value:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        omitEmptyValues:
                                          type: boolean
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                openTelemetry:
                                  type: object
                                  properties:
                                    endpoint:
                                      type: string
                                    backendRef:
                                      type: object
                                      required:
                                        - kind
                                      properties:
                                        kind:
                                          type: string
                                          enum:
                                            - MeshOpenTelemetryBackend
                                        labels:
                                          type: object
                                          additionalProperties:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    attributes:
                                      type: array
                                      items:
                                        type: object
                                        required:
                                          - key
                                          - value
                                        properties:
                                          key:
                                            type: string
                                          value:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    body:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          backends:
                            type: array
                            items:
                              type: object
                              required:
                                - type
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - File
                                    - Tcp
                                    - OpenTelemetry
                                file:
                                  type: object
                                  required:
                                    - path
                                  properties:
                                    path:
                                      type: string
                                    format:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Plain
                                            - Json
                                        plain:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        json:
                                          type: array
                                          minItems: 1
                                          items:
                                            type: object
                                            required:
                                              - key
                                              - value
                                            properties:
                                              key:
                                                type: string
                                              value:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        omitEmptyValues:
                                          type: boolean
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                tcp:
                                  type: object
                                  required:
                                    - address
                                  properties:
                                    address:
                                      type: string
                                    format:
                                      type: object
                                      required:
                                        - type
                                      properties:
                                        type:
                                          type: string
                                          enum:
                                            - Plain
                                            - Json
                                        plain:
                                          nullable: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        json:
                                          type: array
                                          minItems: 1
                                          items:
                                            type: object
                                            required:
                                              - key
                                              - value
                                            properties:
                                              key:
                                                type: string
                                              value:
                                                nullable: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        omitEmptyValues:
                                          type: boolean
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                openTelemetry:
                                  type: object
                                  properties:
                                    endpoint:
                                      type: string
                                    backendRef:
                                      type: object
                                      required:
                                        - kind
                                      properties:
                                        kind:
                                          type: string
                                          enum:
                                            - MeshOpenTelemetryBackend
                                        labels:
                                          type: object
                                          additionalProperties:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    attributes:
                                      type: array
                                      items:
                                        type: object
                                        required:
                                          - key
                                          - value
                                        properties:
                                          key:
                                            type: string
                                          value:
                                            nullable: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    body:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshtraces.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshTrace
    plural: meshtraces
    singular: meshtrace
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                default:
                  type: object
                  properties:
                    backends:
                      type: array
                      maxItems: 1
                      items:
                        type: object
                        required:
                          - type
                        properties:
                          type:
                            type: string
                            enum:
                              - Zipkin
                              - Datadog
                              - OpenTelemetry
                          zipkin:
                            type: object
                            required:
                              - url
                            properties:
                              url:
                                type: string
                              apiVersion:
                                type: string
                                enum:
                                  - httpJson
                                  - httpProto
                              traceId128bit:
                                type: boolean
                              sharedSpanContext:
                                type: boolean
                            x-kubernetes-preserve-unknown-fields: true
                          datadog:
                            type: object
                            required:
                              - url
                            properties:
                              url:
                                type: string
                              splitService:
                                type: boolean
                            x-kubernetes-preserve-unknown-fields: true
                          openTelemetry:
                            type: object
                            properties:
                              endpoint:
                                type: string
                              backendRef:
                                type: object
                                required:
                                  - kind
                                properties:
                                  kind:
                                    type: string
                                    enum:
                                      - MeshOpenTelemetryBackend
                                  labels:
                                    type: object
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    sampling:
                      type: object
                      properties:
                        overall:
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        client:
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        random:
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: array
                      items:
                        type: object
                        required:
                          - name
                        properties:
                          name:
                            type: string
                          literal:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          header:
                            type: object
                            required:
                              - name
                            properties:
                              name:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              default:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshmetrics.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshMetric
    plural: meshmetrics
    singular: meshmetric
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                default:
                  type: object
                  properties:
                    sidecar:
                      type: object
                      properties:
                        includeUnused:
                          type: boolean
                        profiles:
                          type: object
                          properties:
                            appendProfiles:
                              type: array
                              items:
                                type: object
                                required:
                                  - name
                                properties:
                                  name:
                                    type: string
                                    enum:
                                      - All
                                      - Basic
                                      - None
                                x-kubernetes-preserve-unknown-fields: true
                            exclude:
                              type: array
                              maxItems: 256
                              items:
                                type: object
                                required:
                                  - type
                                  - match
                                properties:
                                  type:
                                    type: string
                                    enum:
                                      - Prefix
                                      - Regex
                                      - Exact
                                      - Contains
                                  match:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            include:
                              type: array
                              maxItems: 256
                              items:
                                type: object
                                required:
                                  - type
                                  - match
                                properties:
                                  type:
                                    type: string
                                    enum:
                                      - Prefix
                                      - Regex
                                      - Exact
                                      - Contains
                                  match:
                                    nullable: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    applications:
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required:
                          - port
                        properties:
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          address:
                            type: string
                          port:
                            type: integer
                          path:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    backends:
                      type: array
                      maxItems: 16
                      items:
                        type: object
                        required:
                          - type
                        properties:
                          type:
                            type: string
                            enum:
                              - Prometheus
                              - OpenTelemetry
                          prometheus:
                            type: object
                            properties:
                              clientId:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              port:
                                type: integer
                              path:
                                type: string
                              tls:
                                type: object
                                properties:
                                  mode:
                                    type: string
                                    enum:
                                      - Disabled
                                      - ProvidedTLS
                                      - ActiveMTLSBackend
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          openTelemetry:
                            type: object
                            properties:
                              endpoint:
                                type: string
                              backendRef:
                                type: object
                                required:
                                  - kind
                                properties:
                                  kind:
                                    type: string
                                    enum:
                                      - MeshOpenTelemetryBackend
                                  labels:
                                    type: object
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              refreshInterval:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshtlses.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshTLS
    plural: meshtlses
    singular: meshtls
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          mode:
                            type: string
                            enum:
                              - Permissive
                              - Strict
                          tlsVersion:
                            type: object
                            properties:
                              min:
                                type: string
                                enum:
                                  - TLSAuto
                                  - TLS10
                                  - TLS11
                                  - TLS12
                                  - TLS13
                              max:
                                type: string
                                enum:
                                  - TLSAuto
                                  - TLS10
                                  - TLS11
                                  - TLS12
                                  - TLS13
                            x-kubernetes-preserve-unknown-fields: true
                          tlsCiphers:
                            type: array
                            items:
                              type: string
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          mode:
                            type: string
                            enum:
                              - Permissive
                              - Strict
                          tlsVersion:
                            type: object
                            properties:
                              min:
                                type: string
                                enum:
                                  - TLSAuto
                                  - TLS10
                                  - TLS11
                                  - TLS12
                                  - TLS13
                              max:
                                type: string
                                enum:
                                  - TLSAuto
                                  - TLS10
                                  - TLS11
                                  - TLS12
                                  - TLS13
                            x-kubernetes-preserve-unknown-fields: true
                          tlsCiphers:
                            type: array
                            items:
                              type: string
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshtrafficpermissions.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshTrafficPermission
    plural: meshtrafficpermissions
    singular: meshtrafficpermission
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                from:
                  type: array
                  items:
                    type: object
                    required:
                      - targetRef
                      - default
                    properties:
                      targetRef:
                        type: object
                        required:
                          - kind
                        properties:
                          kind:
                            type: string
                            enum:
                              - Mesh
                              - MeshSubset
                              - MeshService
                              - MeshServiceSubset
                          name:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          namespace:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          labels:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          sectionName:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          tags:
                            type: object
                            additionalProperties:
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          proxyTypes:
                            type: array
                            items:
                              type: string
                              enum:
                                - Sidecar
                                - Gateway
                          mesh:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          action:
                            type: string
                            enum:
                              - Allow
                              - Deny
                              - AllowWithShadowDeny
                          allow:
                            type: array
                            items:
                              type: object
                              properties:
                                spiffeID:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                sni:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          deny:
                            type: array
                            items:
                              type: object
                              properties:
                                spiffeID:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                sni:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          allowWithShadowDeny:
                            type: array
                            items:
                              type: object
                              properties:
                                spiffeID:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                sni:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                rules:
                  type: array
                  items:
                    type: object
                    required:
                      - default
                    properties:
                      matches:
                        type: array
                        items:
                          type: object
                          properties:
                            spiffeID:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                    - Prefix
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            sni:
                              type: object
                              required:
                                - type
                                - value
                              properties:
                                type:
                                  type: string
                                  enum:
                                    - Exact
                                value:
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                      default:
                        type: object
                        properties:
                          action:
                            type: string
                            enum:
                              - Allow
                              - Deny
                              - AllowWithShadowDeny
                          allow:
                            type: array
                            items:
                              type: object
                              properties:
                                spiffeID:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                sni:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          deny:
                            type: array
                            items:
                              type: object
                              properties:
                                spiffeID:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                sni:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                          allowWithShadowDeny:
                            type: array
                            items:
                              type: object
                              properties:
                                spiffeID:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                        - Prefix
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                sni:
                                  type: object
                                  required:
                                    - type
                                    - value
                                  properties:
                                    type:
                                      type: string
                                      enum:
                                        - Exact
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshpassthroughs.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshPassthrough
    plural: meshpassthroughs
    singular: meshpassthrough
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                default:
                  type: object
                  properties:
                    passthroughMode:
                      type: string
                      enum:
                        - All
                        - Matched
                        - None
                    appendMatch:
                      type: array
                      items:
                        type: object
                        required:
                          - type
                          - value
                        properties:
                          type:
                            type: string
                            enum:
                              - Domain
                              - IP
                              - CIDR
                          value:
                            type: string
                          port:
                            type: integer
                          protocol:
                            type: string
                            enum:
                              - tcp
                              - tls
                              - grpc
                              - http
                              - http2
                              - mysql
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshproxypatches.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshProxyPatch
    plural: meshproxypatches
    singular: meshproxypatch
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                targetRef:
                  type: object
                  required:
                    - kind
                  properties:
                    kind:
                      type: string
                      enum:
                        - Mesh
                        - MeshSubset
                        - MeshService
                        - MeshServiceSubset
                        - Dataplane
                        - MeshGateway
                    name:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    namespace:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    labels:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    sectionName:
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    tags:
                      type: object
                      additionalProperties:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                    proxyTypes:
                      type: array
                      items:
                        type: string
                        enum:
                          - Sidecar
                          - Gateway
                    mesh:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                default:
                  type: object
                  properties:
                    appendModifications:
                      type: array
                      items:
                        type: object
                        properties:
                          cluster:
                            type: object
                            required:
                              - operation
                            properties:
                              operation:
                                type: string
                                enum:
                                  - Add
                                  - Remove
                                  - Patch
                              match:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  origin:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                type: string
                              jsonPatches:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - op
                                    - path
                                  properties:
                                    op:
                                      type: string
                                      enum:
                                        - add
                                        - remove
                                        - replace
                                        - move
                                        - copy
                                    path:
                                      type: string
                                    from:
                                      type: string
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          listener:
                            type: object
                            required:
                              - operation
                            properties:
                              operation:
                                type: string
                                enum:
                                  - Add
                                  - Remove
                                  - Patch
                              match:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  origin:
                                    type: string
                                  tags:
                                    type: object
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                type: string
                              jsonPatches:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - op
                                    - path
                                  properties:
                                    op:
                                      type: string
                                      enum:
                                        - add
                                        - remove
                                        - replace
                                        - move
                                        - copy
                                    path:
                                      type: string
                                    from:
                                      type: string
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          virtualHost:
                            type: object
                            required:
                              - operation
                            properties:
                              operation:
                                type: string
                                enum:
                                  - Add
                                  - Remove
                                  - Patch
                              match:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  origin:
                                    type: string
                                  routeConfigurationName:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                type: string
                              jsonPatches:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - op
                                    - path
                                  properties:
                                    op:
                                      type: string
                                      enum:
                                        - add
                                        - remove
                                        - replace
                                        - move
                                        - copy
                                    path:
                                      type: string
                                    from:
                                      type: string
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          networkFilter:
                            type: object
                            required:
                              - operation
                            properties:
                              operation:
                                type: string
                                enum:
                                  - AddFirst
                                  - AddLast
                                  - AddBefore
                                  - AddAfter
                                  - Remove
                                  - Patch
                              match:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  origin:
                                    type: string
                                  listenerName:
                                    type: string
                                  listenerTags:
                                    type: object
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                type: string
                              jsonPatches:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - op
                                    - path
                                  properties:
                                    op:
                                      type: string
                                      enum:
                                        - add
                                        - remove
                                        - replace
                                        - move
                                        - copy
                                    path:
                                      type: string
                                    from:
                                      type: string
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                          httpFilter:
                            type: object
                            required:
                              - operation
                            properties:
                              operation:
                                type: string
                                enum:
                                  - AddFirst
                                  - AddLast
                                  - AddBefore
                                  - AddAfter
                                  - Remove
                                  - Patch
                              match:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  origin:
                                    type: string
                                  listenerName:
                                    type: string
                                  listenerTags:
                                    type: object
                                    additionalProperties:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                type: string
                              jsonPatches:
                                type: array
                                items:
                                  type: object
                                  required:
                                    - op
                                    - path
                                  properties:
                                    op:
                                      type: string
                                      enum:
                                        - add
                                        - remove
                                        - replace
                                        - move
                                        - copy
                                    path:
                                      type: string
                                    from:
                                      type: string
                                    value:
                                      nullable: true
                                      x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Applied
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].status
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].reason
          priority: 0
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Applied")].message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: meshopentelemetrybackends.kuma.io
spec:
  group: kuma.io
  scope: Namespaced
  names:
    kind: MeshOpenTelemetryBackend
    plural: meshopentelemetrybackends
    singular: meshopentelemetrybackend
    categories:
      - meshloom
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            mesh:
              type: string
            spec:
              type: object
              properties:
                endpoint:
                  type: object
                  properties:
                    address:
                      type: string
                    port:
                      type: integer
                    path:
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
                protocol:
                  type: string
                  enum:
                    - grpc
                    - http
                env:
                  type: object
                  properties:
                    mode:
                      type: string
                      enum:
                        - Disabled
                        - Optional
                        - Required
                    precedence:
                      type: string
                      enum:
                        - ExplicitFirst
                        - EnvFirst
                    allowSignalOverrides:
                      type: boolean
                  x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-preserve-unknown-fields: true
          x-kubernetes-preserve-unknown-fields: true
---
apiVersion: v1
kind: Namespace
metadata:
  name: kuma-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshloom
  namespace: kuma-system
---
kind: ClusterRole
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: meshloom
rules:
  - apiGroups:
      - ''
    resources:
      - services
      - nodes
      - pods
      - namespaces
    verbs:
      - list
      - watch
  - apiGroups:
      - discovery.k8s.io
    resources:
      - endpointslices
    verbs:
      - list
      - watch
  - apiGroups:
      - apps
    resources:
      - replicasets
    verbs:
      - list
      - watch
  - apiGroups:
      - batch
    resources:
      - jobs
    verbs:
      - list
      - watch
  - apiGroups:
      - apiextensions.k8s.io
    resources:
      - customresourcedefinitions
    verbs:
      - list
      - watch
  - apiGroups:
      - kuma.io
    resources:
      - dataplanes
      - externalservices
      - hostnamegenerators
      - meshes
      - meshaccesslogs
      - meshcircuitbreakers
      - meshexternalservices
      - meshfaultinjections
      - meshhttproutes
      - meshhealthchecks
      - meshidentities
      - meshloadbalancingstrategies
      - meshmetrics
      - meshopentelemetrybackends
      - meshpassthroughs
      - meshproxypatches
      - meshratelimits
      - meshretries
      - meshservices
      - meshtcproutes
      - meshtlses
      - meshtimeouts
      - meshtraces
      - meshtrafficpermissions
      - meshtrusts
      - trafficpermissions
    verbs:
      - list
      - watch
  - apiGroups:
      - meshloom.io
    resources:
      - loadbalancers
    verbs:
      - list
      - watch
  - apiGroups:
      - gateway.networking.k8s.io
    resources:
      - httproutes
      - grpcroutes
    verbs:
      - list
      - watch
  - apiGroups:
      - ''
    resources:
      - services/status
    verbs:
      - patch
  - apiGroups:
      - kuma.io
    resources:
      - meshhttproutes/status
      - meshtcproutes/status
      - meshtimeouts/status
      - meshretries/status
      - meshhealthchecks/status
      - meshcircuitbreakers/status
      - meshloadbalancingstrategies/status
      - meshratelimits/status
      - meshfaultinjections/status
      - meshaccesslogs/status
      - meshtraces/status
      - meshmetrics/status
      - meshtlses/status
      - meshtrafficpermissions/status
      - meshpassthroughs/status
      - meshproxypatches/status
    verbs:
      - patch
  - apiGroups:
      - gateway.networking.k8s.io
    resources:
      - httproutes/status
      - grpcroutes/status
    verbs:
      - patch
  - apiGroups:
      - ''
    resources:
      - events
    verbs:
      - create
  - apiGroups:
      - admissionregistration.k8s.io
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
    verbs:
      - get
      - patch
    resourceNames:
      - meshloom
  - apiGroups:
      - authentication.k8s.io
    resources:
      - tokenreviews
    verbs:
      - create
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: meshloom
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: meshloom
subjects:
  - kind: ServiceAccount
    name: meshloom
    namespace: kuma-system
---
kind: Role
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: meshloom
  namespace: kuma-system
rules:
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - create
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - get
      - update
    resourceNames:
      - meshloom
  - apiGroups:
      - ''
    resources:
      - secrets
    verbs:
      - list
      - watch
      - create
  - apiGroups:
      - ''
    resources:
      - secrets
    verbs:
      - get
      - update
    resourceNames:
      - meshloom-store
      - meshloom-store-virtual-ips
      - meshloom-store-proxies-0
      - meshloom-store-proxies-1
      - meshloom-store-proxies-2
      - meshloom-store-proxies-3
---
kind: RoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: meshloom
  namespace: kuma-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: meshloom
subjects:
  - kind: ServiceAccount
    name: meshloom
    namespace: kuma-system
