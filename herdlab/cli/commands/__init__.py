"""One module per subcommand; the module name is the command name."""
