# For `--manage-webhooks`. The service adds the caBundle and keeps it current.
#
# These webhooks only advise and add conveniences, so a request goes through
# when their server is away. One that enforces a rule needs the policy Fail.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: shop-advice
webhooks:
  - name: advice.shop.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        namespace: shop
        name: webhook
        path: /validate
    namespaceSelector:
      matchLabels:
        shop.example.com/webhooks: enabled
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: shop-defaults
webhooks:
  - name: defaults.shop.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service:
        namespace: shop
        name: webhook
        path: /mutate
    namespaceSelector:
      matchLabels:
        shop.example.com/webhooks: enabled
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
