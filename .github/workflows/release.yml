name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        # In Debian 12, so that the programs need no newer C library than it has.
        include:
          - {runner: ubuntu-24.04, container: "rust:1-bookworm"}
          - {runner: ubuntu-24.04-arm, container: "rust:1-bookworm"}
          - {runner: macos-15, container: ""}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - if: runner.os == 'macOS'
        run: rustup update stable && rustup default stable
      - name: Check that the tag is the version
        run: test "v$(cargo pkgid --locked tartfleet | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      - run: scripts/package --out packages
      - if: runner.os == 'Linux'
        run: scripts/check-package packages/*.deb
      - if: runner.os == 'macOS'
        name: Run the demo from the archive
        run: |
          tar -xzf packages/*.tar.gz -C "$RUNNER_TEMP" --strip-components 1
          cd "$RUNNER_TEMP" && bin/tartfleet demo --jobs 2
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: packages/

  cargo-install:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - run: rustup update stable && rustup default stable
      - run: cargo install --locked --git "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$GITHUB_REF_NAME" tartfleet
      - run: tartfleet demo --jobs 2

  publish:
    needs: [package, cargo-install]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - run: sha256sum tartfleet* >SHA256SUMS
      - run: >-
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
          --prerelease="$IS_PRERELEASE" tartfleet* SHA256SUMS
        env:
          IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}
          GH_TOKEN: ${{ github.token }}
