"""The entry point of `python -m convexsvm.verify`, which is also installed as `convexsvm`."""

import sys
from collections.abc import Sequence

from convexsvm.cli.arguments import parse_arguments
from convexsvm.cli.console import Console
from convexsvm.cli.runner import ExitCode, run_command
from convexsvm.errors import ConvexSVMError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    Parameters
    ----------
    argv : sequence of str, optional
        The command-line arguments. The default is ``sys.argv[1:]``.

    Returns
    -------
    int
        The exit code: 0 if every verdict is certified, 1 if one is not, 2 for invalid input, 130
        after an interrupt, and 141 if the output pipe was closed.

    Raises
    ------
    SystemExit
        After ``--help``, or for arguments that cannot be parsed.

    Examples
    --------
    >>> from convexsvm.verify import main
    >>> main(["--form", "slack", "--C", "10"])  # doctest: +ELLIPSIS
    breast cancer, 569 × 30, standardised
    ...
    The verdict is certified.
    0
    """
    try:
        return int(run_command(parse_arguments(argv), owns_process=argv is None))
    except ConvexSVMError as error:
        message = str(error)
    except MemoryError:
        message = "out of memory. Use fewer samples or features, or fewer formulations (--form)."
    except KeyboardInterrupt:
        return int(ExitCode.INTERRUPTED)
    Console(sys.stderr).print_line(f"convexsvm: error: {message}")
    return int(ExitCode.INVALID_INPUT)


if __name__ == "__main__":
    sys.exit(main())
