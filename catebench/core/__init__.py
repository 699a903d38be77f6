"""Types and utilities shared by all layers. Importing this package loads no numerical library."""
