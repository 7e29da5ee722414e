# This workflow has not been run yet. Until it has passed, graphferry is tested on Linux only.
name: Windows and macOS

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      PYTHONUTF8: "1"
    steps:
      # graphferry/ holds links to the layers, and the fixtures must keep their bytes.
      - run: git config --global core.symlinks true
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install --editable ".[dev]"
      - run: python -m pytest -n auto -q
