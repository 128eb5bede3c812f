{{/* Templates, because Helm never upgrades crds/. Kept, because deleting one deletes all its objects. */}}
{{- $files := list "crd" "service-issuer-crd" }}
{{- if .Values.certManagerCrds }}
{{- $files = append $files "cert-manager-crds" }}
{{- end }}
{{- range $file := $files }}
{{- range printf "files/%s.yaml" $file | $.Files.Get | splitList "\n---\n" }}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ fromYaml . | merge $keep | toYaml }}
{{- end }}
{{- end }}
