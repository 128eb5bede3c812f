# The logic is in the scripts under .ci/, which run on any machine.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      # Some tests mount a small disk in a user namespace, which Ubuntu forbids by default.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: sudo --preserve-env=HOME env "PATH=$PATH" tests/pods/run

  build:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        # The oldest C library that the binaries are to run with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - run: .ci/release build release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: release

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      # Such as REGISTRY/OWNER/service-ca. Set it among the repository's variables.
      IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - run: .ci/release assemble release "$GITHUB_REF_NAME"
      - run: docker login "${IMAGE_REPOSITORY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: .ci/release push release "$IMAGE_REPOSITORY"
      - run: gh release create "$GITHUB_REF_NAME" release/* --generate-notes
