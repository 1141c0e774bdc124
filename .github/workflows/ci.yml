name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian, as root: .ci/run installs its system packages, and chromium is no snap there.
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests run the release's own notebooks and params, from git.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Lint, tests, and nbval on every notebook
        run: .ci/run
        env:
          CBM_TEST_LONG: "1"
