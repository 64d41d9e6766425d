name: gate

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  regress:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      # This is the pull request merged into its target, so its first parent differs by the pull request alone.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The gate needs no torch, so it has a small cache of its own. Both sides are always built afresh.
      - name: Cache downloads
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/pip
            ~/.cache/uv
            ~/.cargo/registry/index
            ~/.cargo/registry/cache
          key: gate-${{ runner.os }}-${{ hashFiles('constraints.txt', 'rust_engine/Cargo.lock') }}
      - run: pip install -c constraints.txt nox uv
      - name: Build both sides and race them
        shell: bash # with pipefail, so that the gate's exit code is the step's
        env:
          GRADRACE_CACHE_DIR: ${{ runner.temp }}/gradrace
        run: nox -s regress -- HEAD^1 HEAD --out "$RUNNER_TEMP/gate" | tee "$RUNNER_TEMP/table.md"
      - name: Put the table in the summary
        if: ${{ !cancelled() }}
        run: |
          if [[ -s $RUNNER_TEMP/table.md ]]; then
            cat "$RUNNER_TEMP/table.md"
          else
            echo "The gate gave no verdict. The job's log says why, and its artifact has the build logs."
          fi >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: |
            ${{ runner.temp }}/gate
            ${{ runner.temp }}/gradrace/regress/*.log
          overwrite: true
