apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceissuers.service-ca.dev
spec:
  group: service-ca.dev
  names: {kind: ServiceIssuer, plural: serviceissuers, singular: serviceissuer}
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: >-
          Says what each namespace may have under service-ca's roots. Every namespace may have its own
          Services' names, for server use, without a rule.
        properties:
          spec:
            type: object
            properties:
              rules:
                type: array
                maxItems: 500
                description: One rule must cover all that a request asks for beyond those names.
                items:
                  type: object
                  required: [namespaceSelector]
                  properties:
                    namespaceSelector:
                      type: object
                      description: The namespaces that the rule is for. An empty selector means all.
                      properties:
                        matchLabels: {type: object, additionalProperties: {type: string}}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                              values: {type: array, items: {type: string}}
                    allowedNames:
                      type: array
                      items: {type: string}
                      description: DNS names, addresses and networks. *.example.com allows any name below it.
                    allowedUris:
                      type: array
                      items: {type: string}
                      description: URIs. A final /* stands for the rest of the path.
                    allowedSubjects:
                      type: array
                      items: {type: string}
                      description: Whole subjects, such as CN=app,O=shop. A * stands for any one value.
                    allowClientAuth:
                      type: boolean
                      description: Whether the certificates may also authenticate TLS clients.
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
