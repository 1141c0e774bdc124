"""The `cbm` command: its arguments, its subcommands, and notebooks run headless."""
