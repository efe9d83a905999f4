"""Which execution each record is of, when a job comes again under another name or in another zone."""
