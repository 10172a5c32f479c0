"""The subcommands of `scripts/benchmark`. Each has `add_arguments(parser)` and `run(args)`."""
