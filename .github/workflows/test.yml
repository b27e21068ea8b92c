name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Linux, runner: ubuntu-24.04, python: "3.11"}
          - {name: ARM Linux, runner: ubuntu-24.04-arm, python: "3.11"}
          - {name: Windows, runner: windows-2025, python: "3.12"}
          - {name: macOS, runner: macos-15, python: "3.11"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        id: install
        run: python -m pip install ".[test]"
      - name: Test
        run: python -m pytest -n 2
      - name: Compare with Core ML
        id: compare
        if: ${{ !cancelled() && runner.os == 'macOS' && steps.install.outcome == 'success' }}
        run: |
          python -m tools.against_coreml against-coreml
          cat against-coreml/differences.md >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the differences
        if: ${{ !cancelled() && steps.compare.outcome != 'skipped' }}
        uses: actions/upload-artifact@v4
        with:
          name: against-coreml
          path: against-coreml

  # Neither has a wheel of llvmlite, so ONNX Runtime runs every model.
  install:
    name: Install on ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: ARM Windows, runner: windows-11-arm}
          - {name: an Intel Mac, runner: macos-15-intel}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install .
      - run: python -m offchip run examples/digits.mlpackage -i examples/seven.png

  lint:
    name: Lint
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install ".[hub,ray,lint]"
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: lint-imports
      - run: shellcheck --external-sources .ci/run tools/*.sh benchmarks/*.sh
