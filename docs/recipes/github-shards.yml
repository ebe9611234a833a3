# A large suite over a matrix. `cotenant` is the job to require.
name: integration
on:
  pull_request:
  # This saves the rehearsal that pull requests start from.
  push:
    branches: [main]

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    services:
      postgres:
        image: postgres:18
        env:
          POSTGRES_PASSWORD: postgres
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready -h localhost" --health-interval 2s --health-retries 30
    env:
      DATABASE_URL: postgres://postgres:postgres@localhost:5432/postgres
    steps:
      - uses: actions/checkout@v4
      - run: make migrate
      # A shard with nothing to inject is inconclusive by itself. The merge decides.
      - uses: OWNER/cotenant@main
        continue-on-error: true
        with:
          command: make integration-test
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          artifact: shard-${{ matrix.shard }}

  cotenant:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - uses: OWNER/cotenant@main
        with:
          merge: shards/*
