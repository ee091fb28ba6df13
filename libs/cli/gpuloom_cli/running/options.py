"""The options of `gpuloom run`. They use argparse, because loading Typer would delay each script by 0.1 s."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuloom_cli import help_texts

if TYPE_CHECKING:
    import argparse


class RunOptions:
    is_module = check = False
    cluster: str | None = None
    state: str | None = None
    report: str | None = None
    profile: str | None = None

    def __init__(self, command: Sequence[str] = ()) -> None:
        #: The script or module, and then its arguments.
        self.command = list(command)


def run_parser() -> "argparse.ArgumentParser":
    import argparse

    parser = argparse.ArgumentParser(
        "gpuloom run", "%(prog)s [OPTIONS] SCRIPT [ARG...]", help_texts.RUN, allow_abbrev=False
    )
    add = parser.add_argument
    add(
        "-m",
        dest="is_module",
        action="store_true",
        help="Take SCRIPT as a module's name, as `python -m` does.",
    )
    add(
        "--cluster",
        metavar="ADDR",
        help="Send the work to this scheduler's cluster. Default: GPULOOM_CLUSTER.",
    )
    add("--state", metavar="DIR", help=help_texts.STATE)
    add("--report", metavar="FILE.json", help="Write the figures of every evaluation and slow line here.")
    add(
        "--profile",
        metavar="OUT.html",
        help="Write a page that shows each line's time, whether it was fused, and what to change.",
    )
    add(
        "--check",
        action="store_true",
        help="Have NumPy or pandas repeat each fused call, and report any difference.",
    )
    add(
        "command",
        metavar="SCRIPT",
        nargs=argparse.REMAINDER,
        help="The Python script, and its own arguments.",
    )
    return parser


def parse_options(arguments: Sequence[str]) -> RunOptions:
    """Return the options. Exit with status 2 if any is wrong."""
    if arguments and not arguments[0].startswith("-"):  # there is nothing to parse
        return RunOptions(arguments)
    parser = run_parser()
    options = parser.parse_args(arguments, RunOptions())
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("name a script, as in: gpuloom run analysis.py")
    # Whoever takes one of these for a flag gives it the script's name, and it would overwrite the script.
    outputs = {"--report": (options.report, "report.json"), "--profile": (options.profile, "profile.html")}
    for option, (path, example) in outputs.items():
        if path == "":
            parser.error(f"{option} is empty; give it a name such as {example}")
        if path and (path.endswith(".py") or _is_same_file(path, options.command[0])):
            parser.error(f"{option} would overwrite {path}; give it a name such as {example}")
    if options.report and options.profile and _is_same_file(options.report, options.profile):
        parser.error(f"--report and --profile both name {options.report}; give each its own file")
    return options


def _is_same_file(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)
