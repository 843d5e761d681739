"""The `rcnn-ops` command."""

import sys


def main() -> None:
    """Runs the command line. What a user can put right is reported in one line."""
    try:
        from rcnn_ops.cli.commands import app

        app(prog_name="rcnn-ops")
    except ModuleNotFoundError as error:
        sys.exit(f'error: {error}. The command line needs: pip install "rcnn-ops[all]"')
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit("error: " + " ".join(line.strip() for line in str(error).splitlines()))
