"""The `viewfinder` command."""

lazy from viewfinder.cli.commands import app

__all__ = ["main"]


def main() -> None:
    """Run the subcommand in `sys.argv`, and exit the process."""
    app(prog_name="viewfinder")
