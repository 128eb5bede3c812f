# A pod that keeps its own certificate fresh. Its key is made in memory and never leaves the pod.
# The pod may have the names of the Service `web` because that Service selects it.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
  - {name: https, port: 443, targetPort: 8443}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-roots
  annotations:
    service.beta.openshift.io/inject-cabundle: "true"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      # One user for all containers, since only its owner can read the key.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
      # Holds the application back until there is a certificate.
      - name: first-certificate
        image: service-ca:0.1.0
        args: [agent, web.$(NAMESPACE).svc, --out, /tls, --once]
        env: &connection
        - name: NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - {name: SERVICE_CA_SERVER, value: "service-ca.service-ca.svc:8443"}
        - {name: SERVICE_CA_CA_FILE, value: /credentials/service-ca.crt}
        - {name: SERVICE_CA_TOKEN_FILE, value: /credentials/token}
        volumeMounts: &mounts
        - {name: credentials, mountPath: /credentials, readOnly: true}
        - {name: tls, mountPath: /tls}
        securityContext: &restricted
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
      containers:
      - name: web
        # Yours. It serves /tls/tls.crt and /tls/tls.key, and reads them again when they change.
        image: web:1
        volumeMounts:
        - {name: tls, mountPath: /tls, readOnly: true}
        securityContext: *restricted
      - name: renewal
        image: service-ca:0.1.0
        args: [agent, web.$(NAMESPACE).svc, --out, /tls]
        env: *connection
        volumeMounts: *mounts
        securityContext: *restricted
      volumes:
      - name: tls
        emptyDir: {medium: Memory}
      - name: credentials
        projected:
          sources:
          - serviceAccountToken: {audience: service-ca, path: token}
          - configMap:
              name: web-roots
              items:
              - {key: service-ca.crt, path: service-ca.crt}
