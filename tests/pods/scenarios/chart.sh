# shellcheck shell=bash
# The chart as the manual installs it. The CA outlives an uninstall.

follow docs/guides/install.md "With Helm"
eventually says "All is well" ca status
root=$(published_root)
helm -n service-ca uninstall service-ca --wait
kubectl -n service-ca wait --for=delete pod/service-ca-0 --timeout=60s
follow docs/guides/install.md "With Helm"
eventually says "All is well" ca status
[[ $(ca bundle) == "$root" ]] || fail "the root has changed"
