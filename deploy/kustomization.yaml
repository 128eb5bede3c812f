# service-ca.yaml is the output of `service-ca manifests`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- service-ca.yaml
images:
# Set newName to where you pushed the image.
- name: service-ca
  newName: service-ca
