# The tests run on mainline. This is what shows that the hooks fit the fork and that the kernels compile for RTX cards.
name: Compile on the pin

on:
  push:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: compile-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compile:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      AMBIENT_ENGINE_HOME: /tmp/ambient-engine
      CCACHE_DIR: /tmp/ccache
      # The toolchain is installed afresh in each run, so its files' times always differ.
      CCACHE_COMPILERCHECK: content
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --no-install-recommends --yes ccache libssl-dev pkg-config
      - uses: actions/cache@v4
        with:
          path: ${{ env.CCACHE_DIR }}
          key: compile-${{ github.sha }}
          restore-keys: compile-
      - run: cargo run --locked -- build --upstream prism --arch 86,89 --portable --managed --yes
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: build-log
          path: ${{ env.AMBIENT_ENGINE_HOME }}/work/*/build.log

  kernels:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:12.9.1-devel-ubuntu24.04
    timeout-minutes: 20
    strategy:
      matrix:
        arch: [sm_86, sm_89]
    steps:
      - uses: actions/checkout@v4
      # It fails if a kernel spills registers.
      - run: bench/kernels/run compile
        env:
          ARCH: ${{ matrix.arch }}
