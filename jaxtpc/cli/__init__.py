"""The command line: parse, call, print. Commands import JAX only when they run, so `--help` is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from jaxtpc.cli.calibrate import calibrate
from jaxtpc.cli.convert import convert
from jaxtpc.cli.demo import demo
from jaxtpc.cli.reconstruct import reconstruct
from jaxtpc.cli.simulate import simulate
from jaxtpc.cli.train import train
from jaxtpc.cli.unfold import unfold
from jaxtpc.errors import InputError

DISTRIBUTED = "simulate", "reconstruct", "unfold"

app = typer.Typer(
    help="Infer what happened in a particle detector from what it saw.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, simulate, reconstruct, calibrate, train, unfold, convert):
    app.command()(command)


@app.callback()
def _before_any(
    context: typer.Context,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share one command among the processes of srun or mpirun.")
    ] = False,
) -> None:
    if distributed:
        if context.invoked_subcommand not in DISTRIBUTED:
            raise InputError(f"--distributed is for {', '.join(DISTRIBUTED)}; run this command in one process")
        from jaxtpc.parallel.cluster import join

        join()


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    if arguments is None:
        gc.set_threshold(100_000)  # importing and tracing make many objects, and little garbage
        atexit.register(gc.freeze)  # spares the last search for garbage, which takes a sixth of a short command
    try:
        app(arguments, prog_name="jaxtpc")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
