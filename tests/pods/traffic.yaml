# The objects of scenarios/traffic.sh.
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: guarded}}
---
apiVersion: v1
kind: Service
metadata:
  name: hook
  namespace: shop
  annotations:
    service.beta.openshift.io/serving-cert-secret-name: hook-tls
    service-ca.dev/lifetime: 50s
spec:
  selector: {app: hook}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trust
  namespace: shop
  annotations: {service.beta.openshift.io/inject-cabundle: "true"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: hook
  annotations: {service.beta.openshift.io/inject-cabundle: "true"}
webhooks:
  - name: hook.shop.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: shop, name: hook}}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: guarded}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook, namespace: shop}
spec:
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - {name: hook, image: "web:1", volumeMounts: [{name: tls, mountPath: /tls}]}
      volumes: [{name: tls, secret: {secretName: hook-tls}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: restarted
  namespace: shop
  annotations: {service-ca.dev/restart-on-change: "true"}
spec:
  selector: {matchLabels: {app: restarted}}
  template:
    metadata: {labels: {app: restarted}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - {name: web, image: "web:1", volumeMounts: [{name: tls, mountPath: /tls}]}
      volumes: [{name: tls, secret: {secretName: hook-tls}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: client
  namespace: shop
  annotations: {service-ca.dev/mount-bundle: trust}
spec:
  replicas: 0
  selector: {matchLabels: {app: client}}
  template:
    metadata: {labels: {app: client}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - {name: client, image: "web:1", args: [hook.shop.svc]}
