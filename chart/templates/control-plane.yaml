{{- $image := .Values.image | default (print "meshloom:" .Chart.AppVersion) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meshloom
  namespace: {{ .Release.Namespace | quote }}
  labels: { app.kubernetes.io/name: meshloom }
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: meshloom }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: meshloom
        # The webhooks are not asked about such a Pod, so it starts while there is nobody to answer them.
        kuma.io/sidecar-injection: disabled
    spec:
      serviceAccountName: meshloom
      # Services called meshloom-… would otherwise set variables that are read as flags.
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: meshloom }
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      volumes: {{ toJson .Values.volumes }}
      containers:
        - name: meshloom
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [meshloom]
          args:
            - run
            - --kubernetes
            - --xds={{ .Values.listenAddress }}:5678
            - --api={{ .Values.listenAddress }}:5681
            - --webhooks={{ .Values.listenAddress }}:5443
            - {{ print "--sidecar-image=" $image | quote }}
            # It goes on serving until every node has taken it out of the Service.
            - --shutdown-delay=5
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            # Not a flag, so that `meshloom token` finds the store too, under `kubectl exec`.
            - { name: MESHLOOM_STORE, value: kubernetes }
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: xds, containerPort: 5678 }
            - { name: api, containerPort: 5681 }
            - { name: webhooks, containerPort: 5443 }
          startupProbe:
            httpGet: { scheme: HTTPS, port: api, path: /healthz }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: { scheme: HTTPS, port: api, path: /healthz }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { scheme: HTTPS, port: api, path: /readyz }
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts: {{ toJson .Values.volumeMounts }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: meshloom
  namespace: {{ .Release.Namespace | quote }}
  labels: { app.kubernetes.io/name: meshloom }
spec:
  selector: { app.kubernetes.io/name: meshloom }
  ports:
    - { name: xds, port: 5678 }
    - { name: api, port: 5681 }
    - { name: webhooks, port: 5443 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: meshloom
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: meshloom }
