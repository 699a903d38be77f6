"""The migration from format 1. Its key tables are frozen: they describe old files, not the current code."""
