"""The `ctx-perception` command."""
