"""Models of an application, from the parameters and allocations of its runs."""
