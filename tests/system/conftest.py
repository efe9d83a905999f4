from browsing import browser, full, full_kg, guarded, visit  # noqa: F401
