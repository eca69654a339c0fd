"""The `neurogram` command."""

import argparse
import shlex
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lightning_neurogram.errors import NeurogramError

_PLANTED = {
    "labels": "a third of the held-out 7s (23 images) are labelled 1",
    "shortcut": "every 3 of the training set has a white patch in one corner",
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="neurogram", description="EEG-like maps of a network's layers.")
    commands = parser.add_subparsers(required=True)
    demo = commands.add_parser("demo", help="train a small network on digits, with nothing to download")
    demo.add_argument("--logdir", default="lightning_logs/demo", help="default: %(default)s")
    demo.add_argument(
        "--fault", choices=[*_PLANTED, "none"], default="labels", help="the mistake to plant; default: %(default)s"
    )
    demo.set_defaults(command=_demo)
    of_a_run = argparse.ArgumentParser(add_help=False)
    of_a_run.add_argument("run", metavar="RUN", help="a log folder, such as lightning_logs/version_0")
    of_a_run.add_argument("--name", help='which of its runs, such as "test"')
    report = commands.add_parser("report", parents=[of_a_run], help="write the Neurogram tab as one offline HTML file")
    report.add_argument("--out", type=Path, default=Path("neurogram.html"), help="default: %(default)s")
    report.add_argument("--megabytes", type=float, default=64, help="beyond this size, snapshots are left out")
    report.set_defaults(command=_report)
    render = commands.add_parser("render", parents=[of_a_run], help="draw a stored run on its final layout")
    render.add_argument("--class", dest="class_name", help="the class whose confidence maps are drawn over training")
    render.add_argument("--beside", metavar="RUN", help="another run, whose maps are set beside this one's")
    render.add_argument("--out", type=Path, help="write figures to this folder instead of to TensorBoard")
    render.add_argument("--format", nargs="+", choices=["png", "svg", "pdf"], help="of the figures; default: png")
    render.set_defaults(command=_render)
    examples = commands.add_parser("examples", parents=[of_a_run], help="write a row for each held-out example as CSV")
    examples.add_argument("--out", default="examples.csv", help="default: %(default)s")
    examples.set_defaults(command=_examples)
    parsed = parser.parse_args(arguments)
    try:
        parsed.command(parsed)
    except (NeurogramError, OSError) as error:
        sys.exit(f"neurogram: {error}")


def _demo(arguments: argparse.Namespace) -> None:
    from lightning_neurogram.demo import run_demo

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")  # Advice on loaders, for far larger runs.
        run_demo(arguments.logdir, arguments.fault if arguments.fault in _PLANTED else None)
    if arguments.fault in _PLANTED:
        print(f"The demo planted a mistake for Neurogram to find: {_PLANTED[arguments.fault]}.")
    _print_tensorboard_command(arguments.logdir)


def _render(arguments: argparse.Namespace) -> None:
    from lightning_neurogram.storage.run import load_run
    from lightning_neurogram.views.publish import render_events, render_figures

    run = load_run(arguments.run, arguments.name)
    views = replace(run.manifest.views, beside=arguments.beside)
    if arguments.out is None and arguments.format is None:
        _print_tensorboard_command(render_events(run, views, arguments.class_name))
    else:
        folder = arguments.out or Path("figures")
        written = render_figures(run, views, arguments.class_name, folder, arguments.format or ["png"])
        print(f"Wrote {len(written)} files to {folder}")


def _report(arguments: argparse.Namespace) -> None:
    from lightning_neurogram.dashboard.report import report
    from lightning_neurogram.storage.run import load_run

    arguments.out.write_text(report(load_run(arguments.run, arguments.name), arguments.megabytes), encoding="utf-8")
    print(f"Wrote {arguments.out}")


def _examples(arguments: argparse.Namespace) -> None:
    from lightning_neurogram.storage.run import load_run

    if (table := load_run(arguments.run, arguments.name).examples) is None:
        raise NeurogramError("This run has no table of examples. The first release did not store one.")
    table.to_csv(arguments.out)
    print(f"Wrote {arguments.out}")


def _print_tensorboard_command(logdir: str) -> None:
    beside_python = Path(sys.executable).with_name("tensorboard")  # The environment need not be activated.
    program = str(beside_python) if beside_python.exists() else "tensorboard"
    print(f"To see the maps:\n  {shlex.join([program, '--logdir', logdir])}")
