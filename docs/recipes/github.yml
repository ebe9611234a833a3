# One job, with Postgres and Kafka as service containers.
name: integration
on:
  pull_request:
  # This saves the rehearsal that pull requests start from.
  push:
    branches: [main]

jobs:
  cotenant:
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
      security-events: write
    services:
      postgres:
        image: postgres:18
        env:
          POSTGRES_PASSWORD: postgres
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready -h localhost" --health-interval 2s --health-retries 30
      kafka:
        image: apache/kafka:4.1.0
        ports: ["9092:9092"]
        options: >-
          --health-cmd "/opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --list"
          --health-interval 5s --health-retries 30
    env:
      DATABASE_URL: postgres://postgres:postgres@localhost:5432/postgres
      KAFKA_BROKERS: localhost:9092
    steps:
      - uses: actions/checkout@v4
      # Install your language and test dependencies here. Without Kafka, delete its service and KAFKA_BROKERS.
      - run: make migrate
      - uses: OWNER/cotenant@main
        with:
          command: make integration-test
      # A private repository takes SARIF only with GitHub Code Security. If you have that, drop the last condition.
      - if: ${{ !cancelled() && hashFiles('cotenant.out/report.sarif') != '' && !github.event.repository.private }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: cotenant.out/report.sarif
