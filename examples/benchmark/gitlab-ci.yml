# For a runner on a login node, with haps-kg installed. The store must outlive the pipeline.
benchmark:
  variables:
    HAPS_KG_STORE: $HOME/benchmarks/$CI_PROJECT_NAME
  script:
    - haps-kg bench run examples/benchmark/squeeze.toml --slurm
    - haps-kg regressions
