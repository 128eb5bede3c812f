# shellcheck shell=bash
# The API server calls a webhook in a pod, and so does a client pod with a mounted bundle. No call may
# fail through a renewal, a root rotation and the death of the CA's pod.

install_with --workloads -- --propagation-delay 20s
kubectl apply -f "$(realpath deploy)/../tests/pods/traffic.yaml"
eventually kubectl -n shop rollout status deployment/hook --timeout 1s

admit() { says "Warning: reviewed" kubectl -n guarded create configmap trial --dry-run=server; }
eventually admit
# The client starts only now, so that its log holds no call from before the webhook was there.
eventually says /var/run/service-ca kubectl -n shop get deployment client -o yaml
kubectl -n shop scale deployment client --replicas 1
while :; do if admit; then echo ok; else echo FAILED; fi; done >admissions &

calls() { kubectl -n shop logs deployment/client; }
has_seen() { (($(calls | sort -u | grep -c ^ok) >= $1)); }
restarts() { kubectl -n shop get deployment restarted -o 'jsonpath={.metadata.generation}'; }
eventually has_seen 1
before=$(restarts)
eventually has_seen 2
has_restarted() { (($(restarts) > before)) && kubectl -n shop rollout status deployment/restarted --timeout 1s; }
eventually has_restarted
(($(kubectl -n shop get replicasets -l app=restarted -o name | wc -l) >= 2)) || fail "no new pods"

ca rotate
kubectl -n service-ca delete pod service-ca-0 --force --grace-period 0
eventually says previous ca status
chain_length() { kubectl -n shop get secret hook-tls -o 'jsonpath={.data.tls\.crt}' | base64 -d | grep -c BEGIN; }
has_cross_certificate() { (($(chain_length) == 2)); }
eventually has_cross_certificate
eventually has_seen $(($(calls | sort -u | wc -l) + 2))

calls >client-calls
none_failed admissions 100
none_failed client-calls 100
