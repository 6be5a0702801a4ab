# Sets up a runner for .ci/run, which holds the checks themselves.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    # The image has Maven, Chromium, curl, openssl and a C toolchain.
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    env:
      # The rust-version of Cargo.toml.
      RUSTUP_TOOLCHAIN: "1.95"
      CARGO_TARGET_DIR: ${{ github.workspace }}/target
    steps:
      - name: Free disk space
        # The build and the suites' packages take about 20 GB, which is more than a runner is sure to have.
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift /opt/hostedtoolcache/CodeQL
          df -h .

      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update

      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.11"

      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"

      - uses: actions/setup-node@v6
        with:
          node-version: "20"
          cache: npm
          cache-dependency-path: |
            server/web/package-lock.json
            tests/services/designer/package-lock.json

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - name: Cache the compiled dependencies
        uses: Swatinem/rust-cache@v2
        with:
          cache-on-failure: true
          # Pull requests read the cache of main. Copies of their own would push it out of the repository's quota.
          save-if: ${{ github.ref == 'refs/heads/main' }}

      - name: Cache the tools, packages and servers that the checks install
        uses: actions/cache@v5
        with:
          path: ~/.cache/tarn
          key: >-
            tools-ubuntu-24.04-${{ steps.python.outputs.python-version }}-${{
            hashFiles('.ci/*', 'tests/services/**/requirements.txt', 'tests/services/*/pom.xml', 'tests/services/*/run') }}

      - run: .ci/run
