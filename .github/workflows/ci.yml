name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        session: [lint, quick, other_pythons, alone, slow, slow_workers, installs, databricks_17, databricks_19, gpu_extra, spark_35]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
            3.13
            3.12
      - run: pip install nox uv
      - run: nox --sessions ${{ matrix.session }}
      - run: nox --sessions not_run
        if: always()
