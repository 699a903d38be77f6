"""Each benchmark module defines `run(quick)`, which times our code and a peer and returns one record per case."""
