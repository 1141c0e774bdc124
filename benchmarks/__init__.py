"""`make bench`: cbmlib against a plain baseline. docs/performance.md gives the method."""
