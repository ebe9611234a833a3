name: cotenant
description: Fail the integration tests that assume they own a table or topic, or that sleep instead of waiting

inputs:
  command:
    description: The shell command that runs the tests. Give this or `merge`.
    default: ""
  options:
    description: More options for `cotenant check`, separated by spaces or line ends, and quoted as in a shell
    default: ""
  shard:
    description: This job's share of the tests, as I/N
    default: ""
  whole:
    description: With `true`, a pull request's check judges every test, and not only those that the change touches
    default: "false"
  merge:
    description: A glob over the shards' downloaded directories, to merge instead of running a check
    default: ""
  out:
    description: Where the reports go
    default: cotenant.out
  artifact:
    description: The name to upload the reports under, or nothing for no upload. Each job of a matrix needs its own.
    default: cotenant${{ strategy.job-total > 1 && format('-{0}-{1}', github.job, strategy.job-index) || '' }}

outputs:
  verdict:
    description: clean, findings, blocked or inconclusive
    value: ${{ steps.run.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: source
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_OPTIONS: ${{ inputs.options }}
        # Shards share a rehearsal, and the jobs of any other matrix differ in their servers or their tests.
        MATRIX: ${{ inputs.shard == '' && toJSON(matrix) || '' }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        hash=$(find Cargo.lock proxy scenarios harness -type f -print0 | sort -z | xargs -0 cat | git hash-object --stdin)
        # A binary needs the C library that it was built with, or a later one.
        library=$(getconf GNU_LIBC_VERSION 2>/dev/null || uname -r)
        echo "binary=cotenant-$(uname -s)-$(uname -m)-${library// /-}-$hash" >>"$GITHUB_OUTPUT"
        suite=$(printf '%s\n' "$hash" "$GITHUB_JOB" "$MATRIX" "$INPUT_COMMAND" "$INPUT_OPTIONS" | git hash-object --stdin)
        echo "rehearsals=cotenant-rehearsal-$suite-" >>"$GITHUB_OUTPUT"
        echo "rehearsal=cotenant-rehearsal-$suite-$GITHUB_RUN_ID-$RANDOM$RANDOM" >>"$GITHUB_OUTPUT"

    - id: download
      shell: bash
      env:
        RELEASE: ${{ github.server_url }}/${{ github.action_repository }}/releases/download/${{ github.action_ref }}
      run: |
        case $(uname) in Darwin) system=apple-darwin ;; *) system=unknown-linux-gnu ;; esac
        archive=cotenant-$(uname -m | sed s/arm64/aarch64/)-$system.tar.gz
        mkdir -p "$RUNNER_TEMP/cotenant/bin" && cd "$RUNNER_TEMP/cotenant/bin"
        # Only a tag has a release. Anything else is built from its source.
        if curl --fail --silent --location --retry 2 --remote-name-all "$RELEASE/$archive" "$RELEASE/$archive.sha256" &&
          [ -f "$archive" ]; then
          shasum -a 256 --check "$archive.sha256"
          tar xzf "$archive" cotenant
          echo found=true >>"$GITHUB_OUTPUT"
        fi

    - id: cache
      if: steps.download.outputs.found != 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/cotenant
        key: ${{ steps.source.outputs.binary }}

    - id: build
      if: steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      # From its own directory, so that a toolchain that the project pins does not apply.
      run: cd "$GITHUB_ACTION_PATH" && cargo install --locked --path harness --root "$RUNNER_TEMP/cotenant"

    # Saved now, because a job that fails saves no cache at its end.
    - if: steps.build.outcome == 'success'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/cotenant
        key: ${{ steps.cache.outputs.cache-primary-key }}

    # Any other event rehearses the whole suite, so that the saved rehearsal does not grow stale.
    - if: inputs.command != '' && github.event_name == 'pull_request'
      uses: actions/cache/restore@v4
      with:
        path: ${{ inputs.out }}/rehearsal.json
        key: ${{ steps.source.outputs.rehearsal }}
        restore-keys: ${{ steps.source.outputs.rehearsals }}

    - id: run
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_MERGE: ${{ inputs.merge }}
        INPUT_OUT: ${{ inputs.out }}
        BASE: ${{ inputs.whole != 'true' && github.event_name == 'pull_request' && github.event.pull_request.base.sha || '' }}
        BRANCH_TIP: ${{ github.event.pull_request.head.sha }}
      run: |
        cotenant=$RUNNER_TEMP/cotenant/bin/cotenant
        # xargs reads quotes as a shell does, and runs nothing that they hold.
        xargs sh -c 'for word; do printf "%s\0" "$word"; done' sh <<<"$INPUT_OPTIONS" >"$RUNNER_TEMP/cotenant-options"
        options=()
        while IFS= read -rd '' option; do options+=("$option"); done <"$RUNNER_TEMP/cotenant-options"
        status=0
        if [ -n "$INPUT_MERGE" ]; then
          "$cotenant" report merge --out "$INPUT_OUT" "${options[@]}" $INPUT_MERGE || status=$?
        elif [ -n "$INPUT_COMMAND" ]; then
          # The checkout is a merge into the base branch as it is now, and the event's base may be older.
          if [[ -n $BASE && $(git rev-parse HEAD) != "$BRANCH_TIP" ]]; then
            read -r first second _ < <(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p' | xargs) || true
            [ -z "$second" ] || BASE=$first
          fi
          # A checkout is usually shallow. If the base cannot be had, every test is judged.
          if [[ -n $BASE && -z $INPUT_SHARD && $INPUT_OPTIONS != *--changed* ]] &&
            { git cat-file -e "$BASE^{commit}" 2>/dev/null || git fetch --quiet --no-tags --depth=1 origin "$BASE"; }; then
            options+=(--changed "$BASE")
            echo "::notice::Only the tests that the change touches are run. If this is your only test job, set whole: true."
          fi
          "$cotenant" check --out "$INPUT_OUT" ${INPUT_SHARD:+--shard "$INPUT_SHARD"} "${options[@]}" \
            -- bash -ec "$INPUT_COMMAND" || status=$?
        else
          echo "::error::The cotenant action needs a command or a merge input."
          status=2
        fi
        verdicts=(clean findings blocked blocked inconclusive)
        echo "verdict=${verdicts[status]:-blocked}" >>"$GITHUB_OUTPUT"
        exit "$status"

    - if: ${{ !cancelled() && inputs.command != '' && hashFiles(format('{0}/rehearsal.json', inputs.out)) != '' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ inputs.out }}/rehearsal.json
        key: ${{ steps.source.outputs.rehearsal }}

    # The logs and private-values.json are neither uploaded nor cached: they hold the suite's values.
    - if: ${{ !cancelled() && inputs.artifact != '' }}
      # Two jobs may still have one name, which says nothing about the tests.
      continue-on-error: true
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: |
          ${{ inputs.out }}/report.*
          ${{ inputs.out }}/junit.xml
          ${{ inputs.out }}/summary.md
