"""The commands, their flags and their help. Each imports its work only when it runs, so that `--help` is quick."""
