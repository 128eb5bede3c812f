# Runs an offline command on the volume of a stopped service. See docs/guides/backup.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: service-ca-maintenance
  namespace: service-ca
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: service-ca
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: service-ca
        image: service-ca:0.1.0
        args: [compact] # or [token, reset-admin]
        env:
        - {name: SERVICE_CA_DATA_DIR, value: /var/lib/service-ca/data}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
        volumeMounts:
        - {name: data, mountPath: /var/lib/service-ca}
      volumes:
      - name: data
        persistentVolumeClaim: {claimName: data-service-ca-0}
