name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  main-path:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install, which compiles the kernels
        run: python -m pip install ".[torch]" pytest
      - run: feedline demo
      - name: Test
        run: >-
          python -m pytest -q -rs tests/test_platforms.py tests/native/test_vectors.py
          tests/codecs/test_native_codecs.py tests/codecs/jpeg/test_jpeg_regions.py
          tests/ops/geometry
