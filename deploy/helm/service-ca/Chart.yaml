apiVersion: v2
name: service-ca
description: A certificate authority for services, with OpenShift's annotations on any Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
