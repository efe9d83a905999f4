# For a self-hosted runner with haps-kg installed: shared runners differ too much from one run to the next.
on:
  schedule:
    - cron: "17 2 * * *"
jobs:
  benchmark:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: haps-kg --store "$HOME/benchmarks" bench run examples/benchmark/squeeze.toml
      - run: haps-kg --store "$HOME/benchmarks" regressions
