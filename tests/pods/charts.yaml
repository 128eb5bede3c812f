# The objects of scenarios/cert-manager.sh: two webhooks, written as charts for cert-manager write them.
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: guarded}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self, namespace: shop}, spec: {selfSigned: {}}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: kubebuilder, namespace: shop}
spec: {secretName: kubebuilder, dnsNames: [kubebuilder.shop.svc], issuerRef: {kind: Issuer, name: self}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: root, namespace: shop}
spec: {secretName: root, isCA: true, commonName: ca.shop, duration: 43800h, issuerRef: {name: self}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: root, namespace: shop}, spec: {ca: {secretName: root}}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: bootstrap, namespace: shop}
spec: {secretName: bootstrap, dnsNames: [bootstrap.shop.svc], issuerRef: {name: root}}
