"""What advice would do to a site's queue: its jobs, replayed through a backfilling scheduler."""
