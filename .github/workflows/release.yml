# A tag such as v0.2.0 makes a draft release with the programs and an engine for each tree.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  cli:
    runs-on: ubuntu-24.04
    # The oldest system with OpenSSL 3, so that the programs start on every later one.
    container: ubuntu:22.04
    timeout-minutes: 30
    steps:
      - run: apt-get update && apt-get install --no-install-recommends --yes build-essential ca-certificates curl libssl-dev pkg-config
      - run: curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal && echo "$HOME/.cargo/bin" >> "$GITHUB_PATH"
      - uses: actions/checkout@v6
      - run: scripts/release-cli dist
      - uses: actions/upload-artifact@v6
        with:
          name: cli
          path: dist

  engine:
    needs: cli
    # The managed toolchain compiles against glibc 2.28, whatever the runner has.
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        upstream: [prism, mainline]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - uses: actions/download-artifact@v7
        with:
          name: cli
          path: cli
      - run: tar -xzf cli/*.tar.gz -C cli --strip-components 1 && echo "$PWD/cli" >> "$GITHUB_PATH"
      - run: scripts/release-engine dist --upstream ${{ matrix.upstream }} --managed --yes
      - uses: actions/upload-artifact@v6
        with:
          name: engine-${{ matrix.upstream }}
          path: dist

  publish:
    needs: engine
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
