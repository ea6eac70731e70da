{{- /* The definitions, the service account and its roles, as `meshloom kubernetes` printed them into generated.yaml. */}}
{{- range .Files.Get "generated.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $isDefinition := eq $object.kind "CustomResourceDefinition" }}
{{- range append ($object.subjects | default list) $object.metadata }}
{{- if .namespace }}{{ $_ := set . "namespace" $.Release.Namespace }}{{ end }}
{{- end }}
{{- /* Deleting a definition would delete every policy of its kind. */}}
{{- if $isDefinition }}{{ $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}{{ end }}
{{- if and (ne $object.kind "Namespace") (or $.Values.installDefinitions (not $isDefinition)) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
