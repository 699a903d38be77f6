"""The `catebench` command and its subcommands."""
