"""A store's records, and the executions that are merged and derived from them. It knows no file format of jobs."""
