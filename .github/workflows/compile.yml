# The tests run on the fork's base. This is what shows that the engine compiles on the fork itself, with the compilers
# that releases use.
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
      - uses: actions/checkout@v6
      - run: sudo apt-get update && sudo apt-get install --no-install-recommends --yes ccache libssl-dev pkg-config
      - uses: actions/cache@v5
        with:
          path: ${{ env.CCACHE_DIR }}
          key: compile-${{ github.sha }}
          restore-keys: compile-
      - run: cargo run --locked -- build --upstream prism --arch 86,89 --portable --managed --yes
      - name: Fail if a kernel spills registers
        run: |
          toolchains=$AMBIENT_ENGINE_HOME/toolchains
          CUDACXX=$(echo "$toolchains"/cuda-*/bin/nvcc) CUDAHOSTCXX=$(echo "$toolchains"/gcc-*/bin/*-g++)
          export CUDACXX CUDAHOSTCXX
          for arch in sm_86 sm_89; do ARCH=$arch bench/kernels/run compile; done
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: build-log
          path: ${{ env.AMBIENT_ENGINE_HOME }}/work/*/build.log
