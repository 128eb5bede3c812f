# shellcheck shell=bash
# The volume is lost twice: once with a backup, and once with only the recovery Secret.

lose_volume() {
  kubectl delete -n service-ca pvc/data-service-ca-0 pod/service-ca-0
  # A pod that was made while the old claim was still there would wait for it.
  kubectl delete -n service-ca pod/service-ca-0 --ignore-not-found
  eventually says "not ready" ca_log
  ! ca_is_ready 2>/dev/null || fail "an empty store is ready"
}

install_with -- --recovery-secret
eventually ca_is_well
root=$(published_root)
ca issue web.shop.svc --out - >/dev/null
echo "a long passphrase" >pass
ca backup --out - --passphrase-file - <pass >ca.backup

lose_volume
cat pass ca.backup | ca restore - --passphrase-file -
eventually ca_is_ready
says web.shop.svc ca list || fail "the record is lost"
[[ $(ca bundle) == "$root" ]] || fail "the root has changed"

lose_volume
eventually says "delete this pod" ca_log
install_with -- --recovery-secret --recover-authorities
kubectl -n service-ca delete pod service-ca-0
eventually ca_is_ready
[[ $(ca bundle) == "$root" && $(published_root) == "$root" ]] || fail "the root has changed"
