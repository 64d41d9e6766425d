name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      # clippy's lints change with its version.
      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt
          rustup default 1.95.0
      - name: Cache Python packages
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/pip
            ~/.cache/uv
          key: python-${{ runner.os }}-${{ hashFiles('constraints.txt') }}
      # This file is in the key because it names Rust's version.
      - name: Cache crates and their builds
        uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry/index
            ~/.cargo/registry/cache
            rust_engine/target
          key: cargo-tests-${{ runner.os }}-${{ hashFiles('rust_engine/Cargo.lock', '.github/workflows/tests.yml') }}
      - name: Cache tools from conda-forge
        uses: actions/cache@v5
        with:
          path: |
            .ci/tools-*
            .nox/newest-*
          key: conda-${{ runner.os }}-${{ hashFiles('.ci/run', 'noxfile.py', 'constraints.txt') }}
      - run: .ci/run
