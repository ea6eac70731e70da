{{- /* They have no caBundle here. The control plane sets it, and an upgrade leaves it alone. */}}
{{- define "meshloom.webhook" }}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: { name: meshloom, namespace: {{ quote .namespace }}, port: 5443, path: {{ .path }} }
{{- end }}

{{- /* A mistyped value counts as asking, so that the injector can refuse it. */}}
{{- define "meshloom.asksForInjection" }}
        - { key: kuma.io/sidecar-injection, operator: Exists }
        - { key: kuma.io/sidecar-injection, operator: NotIn, values: [disabled, "false"] }
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: meshloom
webhooks:
  {{- /* A Pod's own label goes before its namespace's, so no Pod matches both webhooks. */}}
  {{- range list "namespace" "pod" }}
  - name: {{ . }}.inject.meshloom.io
    {{- include "meshloom.webhook" (dict "namespace" $.Release.Namespace "path" "/inject") }}
    failurePolicy: Fail
    rules:
      - { operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods] }
    namespaceSelector:
      matchExpressions:
        # The control plane cannot start without the cluster's own Pods, so they must not wait for it.
        - { key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system] }
        {{- if eq . "namespace" }}{{ include "meshloom.asksForInjection" . }}{{ end }}
    objectSelector:
      matchExpressions:
        {{- if eq . "pod" }}{{ include "meshloom.asksForInjection" . }}{{ else }}
        - { key: kuma.io/sidecar-injection, operator: DoesNotExist }
        {{- end }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: meshloom
webhooks:
  - name: resources.validate.meshloom.io
    {{- include "meshloom.webhook" (dict "namespace" .Release.Namespace "path" "/validate") }}
    failurePolicy: Fail
    rules:
      - { operations: [CREATE, UPDATE], apiGroups: [kuma.io, meshloom.io], apiVersions: [v1alpha1], resources: ["*"] }
      - { operations: [DELETE], apiGroups: [kuma.io], apiVersions: [v1alpha1], resources: [meshes] }
  - name: pods.validate.meshloom.io
    {{- include "meshloom.webhook" (dict "namespace" .Release.Namespace "path" "/validate") }}
    failurePolicy: Fail
    rules:
      - { operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods] }
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system] }
    # Only what bears on a proxy's identity waits for the control plane. A Job's Pod can lose its finalizer without it.
    matchConditions:
      - name: is-injected
        expression: >-
          [object, oldObject].exists(pod, pod != null && pod.metadata.?annotations[?'kuma.io/sidecar-injected'].hasValue())
      - name: changes-identity
        expression: >-
          oldObject == null
          || ['kuma.io/mesh', 'kuma.io/workload'].exists(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
          || object.metadata.?annotations[?'kuma.io/sidecar-injected'] != oldObject.metadata.?annotations[?'kuma.io/sidecar-injected']
  # Kubernetes' own kinds never wait for the control plane, which reports what is wrong with them when it is back.
  - name: services.validate.meshloom.io
    {{- include "meshloom.webhook" (dict "namespace" .Release.Namespace "path" "/validate") }}
    failurePolicy: Ignore
    rules:
      - { operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [services] }
    namespaceSelector:
      matchExpressions:
        {{- include "meshloom.asksForInjection" . }}
  - name: secrets.validate.meshloom.io
    {{- include "meshloom.webhook" (dict "namespace" .Release.Namespace "path" "/validate") }}
    failurePolicy: Ignore
    rules:
      - { operations: [CREATE, UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [secrets] }
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: {{ quote .Release.Namespace }} }
    matchConditions:
      - { name: is-kumas, expression: "(object == null ? oldObject : object).type == 'system.kuma.io/secret'" }
