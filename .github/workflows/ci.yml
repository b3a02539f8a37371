name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/nccl-src/toolchains
            ~/.cargo/registry
            target/test-tools
          key: test-${{ hashFiles('Cargo.lock', 'ci/**', 'crates/cargo-nccl/src/toolchain/**') }}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # Some tests hide the network and mount folders, in namespaces of their own.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ci/test

  rows:
    runs-on: ubuntu-24.04
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "names=$(ci/matrix --list)" >>"$GITHUB_OUTPUT"

  matrix:
    needs: rows
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        name: ${{ fromJSON(needs.rows.outputs.names) }}
    env:
      ROW: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/nccl-src/toolchains
            ~/.cargo/registry
            target/test-tools
          key: matrix-${{ matrix.name }}-${{ hashFiles('Cargo.lock', 'ci/**', 'crates/cargo-nccl/src/toolchain/**') }}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The runner's image has conda, which installs CUDA 12 and clang.
      - shell: bash
        run: ci/matrix "$ROW" | tee -a "$GITHUB_STEP_SUMMARY"
      # An artifact keeps neither links nor modes, and a bundle does.
      - run: |
          if [[ -d target/matrix/$ROW ]]; then
            target/debug/cargo-nccl pack --output target/bundle "target/matrix/$ROW"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: nccl-${{ matrix.name }}
          path: target/bundle
          if-no-files-found: ignore
