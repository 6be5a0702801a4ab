# Looks up the dependencies in the RustSec database. An advisory can appear without any change to Tarn, so this runs
# on a schedule and does not hold up pull requests.
name: Advisories

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - run: .ci/deny advisories
