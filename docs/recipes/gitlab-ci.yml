# Four shards and their merge. For one job, drop `parallel`, `--shard`, `allow_failure` and the last job.
# Set COTENANT_REPOSITORY to the git URL that you take cotenant from.
stages: [build, test, gate]

install-cotenant:
  stage: build
  image: rust:1-bookworm
  cache: { key: cotenant, paths: [.cotenant] }
  script: cargo install --locked --git "$COTENANT_REPOSITORY" --root .cotenant cotenant
  artifacts: { paths: [.cotenant/bin], expire_in: 1 day }

shard:
  stage: test
  image: python:3.13-bookworm
  parallel: 4
  services:
    - { name: "postgres:18", alias: postgres }
  variables:
    POSTGRES_PASSWORD: postgres
    DATABASE_URL: postgres://postgres:postgres@postgres:5432/postgres
  script:
    - make migrate
    # The default branch rehearses the whole suite, so that the saved rehearsal does not grow stale.
    - if [ "$CI_COMMIT_BRANCH" = "$CI_DEFAULT_BRANCH" ]; then rm -f shards/*/rehearsal.json; fi
    # A service container is another host, so the neighbour needs leave to write to it.
    - >-
      .cotenant/bin/cotenant check --allow-remote --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL"
      --out "shards/$CI_NODE_INDEX" -- make integration-test
  # With a saved rehearsal, a shard rehearses only its own tests.
  cache: { key: "rehearsal-$CI_NODE_INDEX", when: always, paths: [shards/*/rehearsal.json] }
  allow_failure: true
  artifacts: { when: always, paths: [shards/*/report.json] }

cotenant:
  stage: gate
  image: debian:bookworm-slim
  script: .cotenant/bin/cotenant report merge shards/*
  artifacts:
    when: always
    expose_as: cotenant report
    paths: [cotenant.out/report.html]
    reports: { junit: cotenant.out/junit.xml }
