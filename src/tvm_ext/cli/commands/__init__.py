"""One module for each subcommand. Each defines `command`, and imports heavy packages inside it."""
