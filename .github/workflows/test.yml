# The README's test command on macOS, Windows and ARM. This workflow has not been run yet.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # GitHub's macOS machines are ARM too.
        os: [macos-latest, windows-latest, ubuntu-24.04-arm]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      # These machines are in a cloud, whose credentials the storage clients must not look for.
      AWS_EC2_METADATA_DISABLED: "true"
      NO_GCE_CHECK: "true"
      HF_HUB_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -e ".[test]"
      - run: python -m pytest -n 2
