"""Console output, tables, figures and HTML pages: the only layer that turns results into sentences."""
