name: hubspoke
on: pull_request
permissions: {contents: read}
jobs:
  scenarios:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      # Set the repository variable HUBSPOKE_GIT_URL to the address from which you clone hubspoke.
      - run: cargo install --locked --git "${URL:?set the variable HUBSPOKE_GIT_URL}" hubspoke-cli
        env:
          URL: ${{ vars.HUBSPOKE_GIT_URL }}
      # Build your images here, and pass each to the next step with --image. Otherwise it tests the published ones.
      - run: COMMAND
      - if: failure()
        uses: actions/upload-artifact@v7
        with: {name: hubspoke-out, path: hubspoke-out}
