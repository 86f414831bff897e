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
      - uses: actions/checkout@v4
      - id: parts
        run: echo "list=$(ci/nightly --list | jq --raw-input . | jq --slurp --compact-output)" >>"$GITHUB_OUTPUT"
  nightly:
    needs: parts
    strategy:
      fail-fast: false
      matrix: {part: "${{ fromJSON(needs.parts.outputs.list) }}"}
    runs-on: ubuntu-24.04
    timeout-minutes: 330
    env: {PARTS: "${{ matrix.part }}"}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - if: startsWith(matrix.part, 'vm-') || matrix.part == 'tests'
        uses: mamba-org/setup-micromamba@v2
      # A cache is saved only when the job passes, so the comparison is with the last five good nights.
      - uses: actions/cache@v4
        with:
          path: earlier
          key: nightly-${{ matrix.part }}.${{ github.run_id }}
          restore-keys: nightly-${{ matrix.part }}.
      - if: inputs.baseline
        run: rm -rf earlier
      - run: ci/nightly tonight earlier/*
      - run: |
          mkdir -p "earlier/$GITHUB_RUN_ID"
          (cd tonight && find . -name report.json -exec cp --parents {} "../earlier/$GITHUB_RUN_ID" \;)
          printf '%s\n' earlier/* | head -n -5 | xargs rm -rf
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.part }}", path: tonight}
