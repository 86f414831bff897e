# An example: copy it to .github/workflows.
name: pull request
on: pull_request
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - uses: mamba-org/setup-micromamba@v3
      - run: ci/test
      - if: failure()
        uses: actions/upload-artifact@v7
        with: {name: hubspoke-out, path: hubspoke-out}
