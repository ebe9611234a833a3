# Formatting, lints and every test.
name: ci

on: [push, pull_request]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # tests/install takes Postgres 18 from conda, which the runner has but leaves off the PATH.
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - run: .ci/run
