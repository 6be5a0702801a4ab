# To release: set the version in Cargo.toml, give CHANGELOG.md a section for it, and push a tag such as v1.2.3.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  # First, so that a wrong tag fails before the long builds.
  notes:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - run: .ci/release-notes "$GITHUB_REF_NAME" >notes.md

      - uses: actions/upload-artifact@v6
        with:
          name: notes
          path: notes.md

  check:
    needs: notes
    uses: ./.github/workflows/ci.yml

  # Uses no cache, so that nothing from an earlier run gets into a release.
  package:
    needs: notes
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, tested: true }
          # The tests do not run on Arm. The notes say so, and a failure here does not stop the release.
          - { runner: ubuntu-24.04-arm, tested: false }
    runs-on: ${{ matrix.runner }}
    continue-on-error: ${{ !matrix.tested }}
    # Debian 12 has an older glibc than the runner, so that the program starts on more systems.
    container: rust:1.95-bookworm
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install Python
        run: apt-get update -qq && apt-get install -y -qq --no-install-recommends python3-venv

      - uses: actions/setup-node@v6
        with:
          node-version: "20"
          package-manager-cache: false

      - run: .ci/package target/package

      - uses: actions/upload-artifact@v6
        with:
          name: package-${{ matrix.runner }}
          path: target/package
          if-no-files-found: error

  # The only job that may write. It runs none of the project's code or its dependencies'.
  publish:
    needs: [check, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: notes

      - uses: actions/download-artifact@v7
        with:
          pattern: package-*
          merge-multiple: true
          path: files

      - name: Create the release
        working-directory: files
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum tarn-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" tarn-* SHA256SUMS \
            --verify-tag --title "Tarn ${GITHUB_REF_NAME#v}" --notes-file ../notes.md
