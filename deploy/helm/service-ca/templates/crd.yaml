{{/* A template, because Helm never upgrades crds/. Kept, because deleting it deletes every TrustBundle. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- .Files.Get "files/crd.yaml" | fromYaml | merge $keep | toYaml }}
