name: report

on:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions: {}

concurrency:
  group: report

jobs:
  race:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    permissions:
      contents: read
      pages: read
    outputs:
      exit-code: ${{ steps.bench.outputs.exit-code }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: pages
        uses: actions/configure-pages@v6
      # The published site keeps the history. Only a 404 starts a new one: any other failure would lose it.
      - name: Fetch the history
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
        run: |
          status=$(curl -sSL --retry 5 -o "$RUNNER_TEMP/history.json" -w '%{http_code}' "$SITE/history.json")
          case $status in
            200) ;;
            404) rm -f "$RUNNER_TEMP/history.json" ;;
            *) echo "Fetching the history gave HTTP $status" >&2; exit 1 ;;
          esac
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Cache Python packages
        uses: actions/cache@v5
        with:
          path: |
            ~/.cache/pip
            ~/.cache/uv
          key: python-${{ runner.os }}-${{ hashFiles('constraints.txt') }}
      - name: Cache crates
        uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry/index
            ~/.cargo/registry/cache
          key: crates-${{ runner.os }}-${{ hashFiles('rust_engine/Cargo.lock') }}
      - run: pip install -c constraints.txt nox uv
      # A run with a wrong or crashed cell is published too, and fails the workflow afterwards.
      - id: bench
        name: Run the full suite
        run: |
          code=0
          nox -s bench -- --suite full --out results/site || code=$?
          echo "exit-code=$code" >> "$GITHUB_OUTPUT"
          test -f results/site/report.html
      - name: Add the history and the CSV
        run: |
          .nox/shared/bin/gradrace history results/site --file "$RUNNER_TEMP/history.json"
          .nox/shared/bin/gradrace export results/site > results/site/results.csv
          cp "$RUNNER_TEMP/history.json" "$RUNNER_TEMP/history.svg" results/site
          cp results/site/report.html results/site/index.html
      - uses: actions/upload-pages-artifact@v5
        with:
          path: results/site
          retention-days: 90

  publish:
    needs: race
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5

  verdict:
    needs: race
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - name: Fail if a cell was wrong or crashed
        env:
          CODE: ${{ needs.race.outputs.exit-code }}
        run: exit "$CODE"
