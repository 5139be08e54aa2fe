name: Real clients

on:
  schedule:
    - cron: "41 4 * * 3"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  clients:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      # The last is the default, and Home Assistant needs the first.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.11
      - run: sudo apt-get update && sudo apt-get install --no-install-recommends --yes libssl-dev pkg-config

      # Without a namespace every test would skip, so the job fails here instead.
      - name: Allow network namespaces
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          unshare --map-root-user --net true

      - run: |
          scripts/python-env test
          target/venv/bin/pytest --optional tests/clients
