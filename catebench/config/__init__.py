"""Reading, checking and building from the YAML configs. Importing it loads no numerical library."""
