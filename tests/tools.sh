# shellcheck shell=bash
# Sourced from the repository's root. `provide TOOL...` puts the tools on PATH, and installs those
# that the machine lacks under target/tools. It changes nothing elsewhere and starts no service.

tools=$PWD/target/tools
export PATH=$tools/bin:$tools/conda/bin:$PATH

# Where each tool comes from.
declare -A packages=(
  [buf]=conda:buf
  [etcd]=conda:etcd
  [faketime]=conda:libfaketime
  [gnutls-cli]=conda:gnutls
  [grpcurl]=conda:grpcurl
  [helm]=conda:kubernetes-helm
  [initdb]=conda:postgresql
  [jq]=conda:jq
  [keytool]=conda:openjdk
  [kube-apiserver]=conda:kubernetes-server=1.34
  [kube-controller-manager]=conda:kubernetes-server=1.34
  [kubectl]=conda:kubernetes-client=1.34
  [openssl]=conda:openssl
  [postgres]=conda:postgresql
  [psql]=conda:postgresql
  [shellcheck]=conda:shellcheck
  [lint_pkix_cert]=pypi:pkilint==0.13.*
  [cfssl]=debian:golang-cfssl
  [promtool]=debian:prometheus
  [cargo]=system:rustup
  [curl]=system:curl
  [git]=system:git
  [make]=conda:make
  [setpriv]=system:util-linux
  [unshare]=system:util-linux
)

provide() {
  local source tool wanted
  for source in conda pypi debian; do
    wanted=()
    for tool in $(missing "$@"); do
      [[ ${packages[$tool]} != "$source":* ]] || wanted+=("${packages[$tool]#*:}")
    done
    ((${#wanted[@]})) || continue
    echo "Installing under target/tools: ${wanted[*]}" >&2
    mkdir -p "$tools/bin"
    # What is still missing after a failure is listed below.
    "install_from_$source" "${wanted[@]}" >&2 || true
  done

  [[ -n $(missing "$@") ]] || return 0
  echo "error: these tools are not on PATH and could not be installed:" >&2
  for tool in $(missing "$@"); do
    printf '  %-24s %s\n' "$tool" "${packages[$tool]/:/ package }" >&2
  done
  echo "Install them yourself. Or install what fetches them, and run this again: micromamba or conda" >&2
  echo "for conda-forge's packages, python3 with venv for PyPI's, and apt-get for Debian's." >&2
  return 1
}

missing() {
  local tool
  for tool; do command -v "$tool" >/dev/null || echo "$tool"; done
}

install_from_conda() {
  local conda verb=create
  conda=$(command -v micromamba || command -v conda) || return
  [[ ! -d $tools/conda/conda-meta ]] || verb=install
  "$conda" "$verb" --yes --quiet --prefix "$tools/conda" --override-channels --channel conda-forge "$@"
}

install_from_pypi() {
  python3 -m venv "$tools/python" &&
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$@" &&
    ln -sf "$tools"/python/bin/lint_* "$tools/bin/"
}

# For promtool and cfssl, which conda-forge lacks. Installing a package would need root and might
# start a server, so it is unpacked, with package lists of its own.
install_from_debian() (
  local apt=(apt-get -qq -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt/cache")
  local package
  mkdir -p "$tools"/apt/{lists/partial,cache} && cd "$tools/apt" && "${apt[@]}" update || return
  for package; do
    # From Debian 13 on, promtool is a package of its own.
    { [[ $package == prometheus ]] && "${apt[@]}" download promtool 2>/dev/null; } ||
      "${apt[@]}" download "$package" || return
  done
  for package in ./*.deb; do dpkg-deb --extract "$package" unpacked || return; done
  find unpacked/usr/bin \( -name promtool -o -name cfssl \) -exec mv {} "$tools/bin/" \; &&
    rm -r "$tools/apt"
)
