# shellcheck shell=bash
# The chart as the manual installs it. The CA outlives an uninstall.

follow docs/guides/install.md "With Helm"
eventually ca_is_well
root=$(published_root)
helm -n service-ca uninstall service-ca --wait
kubectl -n service-ca wait --for=delete pod/service-ca-0 --timeout=60s
follow docs/guides/install.md "With Helm"
eventually ca_is_well
[[ $(ca bundle) == "$root" ]] || fail "the root has changed"
