"""Models of a site's job history: a job is known by its features, and sized from similar past jobs."""
