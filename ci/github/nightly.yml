# An example: copy it to .github/workflows.
name: nightly
on:
  schedule: [{cron: "17 2 * * *"}]
  workflow_dispatch:
    inputs:
      baseline: {type: boolean, description: Compare with nothing and start a new baseline}
permissions: {contents: read}
jobs:
  parts:
    runs-on: ubuntu-24.04
    outputs: {list: "${{ steps.parts.outputs.list }}"}
    steps:
      - uses: actions/checkout@v7
      - id: parts
        run: echo "list=$(ci/nightly --list | jq --raw-input . | jq --slurp --compact-output)" >>"$GITHUB_OUTPUT"
  nightly:
    needs: parts
    strategy:
      fail-fast: false
      matrix: {part: "${{ fromJSON(needs.parts.outputs.list) }}"}
    # The full-size fleet needs more than the 8 GB of a private repository's runner. There, set the variable
    # FULL_SIZE_RUNNER to the label of a runner with 16 GB.
    runs-on: ${{ startsWith(matrix.part, 'full-size-') && vars.FULL_SIZE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 330
    env: {PARTS: "${{ matrix.part }}"}
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - if: startsWith(matrix.part, 'vm-') || matrix.part == 'tests'
        uses: mamba-org/setup-micromamba@v3
      # A cache is saved only when the job passes, so the comparison is with the last five good nights.
      - uses: actions/cache@v6
        with:
          path: earlier
          key: nightly-${{ matrix.part }}.${{ github.run_id }}
          restore-keys: nightly-${{ matrix.part }}.
      - if: inputs.baseline
        run: rm -rf earlier
      - if: startsWith(matrix.part, 'full-size-')
        name: Halve the fleet on a small runner
        run: |
          if (($(free --mebi | awk '$1 == "Mem:" {print $2}') < 10000)); then
            echo "CLUSTERS=1336" >>"$GITHUB_ENV"
            echo "::warning::This runner has too little memory for 2,672 clusters, so the fleet has 1,336. Set FULL_SIZE_RUNNER."
          fi
      - run: ci/nightly tonight earlier/*
      - run: |
          mkdir -p "earlier/$GITHUB_RUN_ID"
          (cd tonight && find . -name report.json -exec cp --parents {} "../earlier/$GITHUB_RUN_ID" \;)
          printf '%s\n' earlier/* | head -n -5 | xargs rm -rf
      - if: always()
        uses: actions/upload-artifact@v7
        with: {name: "${{ matrix.part }}", path: tonight}
  # In the repository's settings, set the source of Pages to GitHub Actions.
  trend:
    needs: nightly
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions: {contents: read, pages: write, id-token: write}
    environment: {name: github-pages, url: "${{ steps.publish.outputs.page_url }}"}
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - uses: actions/download-artifact@v8
        with: {path: tonight, merge-multiple: true}
      # Unlike the baseline of the comparison, this history has the failed nights too.
      - uses: actions/cache@v6
        with: {path: history, key: "trend.${{ github.run_id }}", restore-keys: trend.}
      - run: ci/trend tonight history site && mv site/trend.html site/index.html
      - uses: actions/upload-pages-artifact@v4
        with: {path: site}
      - id: publish
        uses: actions/deploy-pages@v4
