# shellcheck shell=bash
# It starts from an intermediate, in a Secret as cert-manager writes it, and without the installer.

new_ca() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj "/CN=$1" \
    -addext keyUsage=critical,keyCertSign,cRLSign -keyout "$1.key" -out "$1.crt" "${@:2}" 2>/dev/null
}
new_ca ca
new_ca tls -CA ca.crt -CAkey ca.key
kubectl create namespace service-ca
kubectl -n service-ca create secret generic corp --from-file tls.crt --from-file tls.key --from-file ca.crt

install_with --initial-secret corp -- --disable-installer
eventually says service-ca-seal ca_log
! published_root 2>/dev/null || fail "it has published without a seal key"
openssl rand -base64 32 | kubectl -n service-ca create secret generic service-ca-seal --from-file seal.key=/dev/stdin
kubectl -n service-ca delete pod service-ca-0
eventually ca_is_ready
ca issue web.shop.svc --out - >chain
openssl verify -CAfile ca.crt -untrusted chain chain

# The store has the CA now, so the unsealed copy can go.
kubectl -n service-ca delete secret/corp pod/service-ca-0
eventually ca_is_ready
[[ $(ca bundle) == "$(<ca.crt)" ]] || fail "the root is not the imported one"
