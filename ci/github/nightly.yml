# An example: copy it to .github/workflows.
name: nightly
on:
  schedule: [{cron: "17 2 * * *"}]
  workflow_dispatch:
    inputs:
      baseline: {type: boolean, description: Compare with nothing and start a new baseline}
permissions: {contents: read}
jobs:
  nightly:
    runs-on: ubuntu-24.04
    timeout-minutes: 330
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      # A cache is saved only when the job passes, so the comparison is with the last good night.
      - uses: actions/cache@v4
        with:
          path: earlier
          key: nightly-${{ github.run_id }}
          restore-keys: nightly-
      - if: inputs.baseline
        run: rm -rf earlier
      - run: ci/nightly tonight earlier
      - run: rm -rf earlier && mkdir earlier && cd tonight && cp --parents ./*/report.json ../earlier
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: nightly, path: tonight}
