"""The `rcnn-ops` command."""

import io
import sys
import warnings


def main() -> None:
    """Runs the command line. What a user can put right is reported in one line."""
    warnings.filterwarnings(
        "ignore", ".*decompression bomb"
    )  # our own limit is lower, and an error
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for letters that the locale lacks
    try:
        from rcnn_ops.cli.commands import app

        app(prog_name="rcnn-ops")
    except ModuleNotFoundError as error:
        sys.exit(f'error: {error}. The command line needs: pip install "rcnn-ops[all]"')
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit("error: " + " ".join(line.strip() for line in str(error).splitlines()))
