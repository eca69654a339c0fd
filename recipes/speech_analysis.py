"""python -m recipes.speech_analysis --help: the thesis's analyses of a trained speech recipe."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from lightning_neurogram import Frames, Only, Options, compute_profiles, evaluate_alignment, group_clusters, silhouettes
from recipes.command import data_settings, print_table, run
from recipes.speech.data import SpeechData
from recipes.speech.dataset import BLANK
from recipes.speech.models import AcousticModel, load_model


def alignment(log_dir: Path, smoothing: int = 25, out: Path = Path("figures")) -> None:
    """Whether the predicted phone is annotated where the saliency peaks; for letters, which phones are.

    Args:
        log_dir: A recipe's log folder.
        smoothing: Input steps over which saliency is averaged before its peak is taken.
        out: Where the table of predicted symbols against annotated phones goes, as CSV and as pictures.
    """
    model, loader = _trained(log_dir)
    report = evaluate_alignment(model, loader, _task(model), smoothing=smoothing)
    counts, predicts_phones, rows = report.counts(), set(report.symbols) <= set(report.phones), []
    if predicts_phones:
        print(report, end="\n\n")
    for number in np.unique(report.predicted):
        frames = report.predicted == number
        commonest = [
            f"{report.phones[n]} {counts[number, n] / frames.sum():.0%}"
            for n in np.argsort(-counts[number])[:3]
            if counts[number, n]
        ]
        before, after = report.unaligned.among(frames), report.aligned.among(frames)
        figures = [f"{before.exact:.0%}", f"{after.exact:.0%}", f"{after.near:.0%}", after.mean_offset_ms]
        rows.append([report.symbols[number], frames.sum(), *figures * predicts_phones, ", ".join(commonest)])
    columns = ["exact, unaligned", "exact", "within 16 ms", "mean offset (ms)"] * predicts_phones
    print_table(["predicted", "frames", *columns, "annotated at the peak"], rows)
    out.mkdir(parents=True, exist_ok=True)
    for aligned, name in ((True, "aligned"), (False, "unaligned")):
        report.plot(aligned).savefig(out / f"{name}.png")
        with (out / f"{name}.csv").open("w", newline="") as file:
            lines = zip(report.symbols, report.counts(aligned).tolist(), strict=True)
            csv.writer(file).writerows([["predicted", *report.phones], *([symbol, *line] for symbol, line in lines)])


def inputs(
    log_dir: Path,
    groups: str = "predicted",
    only: list[str] | None = None,
    smoothing: int = 9,
    out: Path = Path("figures"),
) -> None:
    """Aligned input profiles as spectrograms, masked and unmasked.

    Args:
        log_dir: A recipe's log folder.
        groups: "predicted", "phone" or "label".
        only: A few groups to draw, by name.
        smoothing: Input steps over which saliency is averaged before its peak is taken.
        out: Where the pictures go.
    """
    model, loader = _trained(log_dir)
    out.mkdir(parents=True, exist_ok=True)
    task, grouping = _task(model, windows=True), Only(list(only), groups) if only else groups
    for name, mask in (("unmasked", False), ("masked", True)):
        profiles = compute_profiles(
            model, loader, "input", grouping, mask=mask, task=task, options=Options(smoothing=smoothing)
        )
        profiles.plot().savefig(out / f"{name}.png")
    print(f"Wrote unmasked.png and masked.png to {out}")


def clusters(
    log_dirs: list[Path],
    groups: tuple[str, ...] = ("predicted", "phone"),
    windows: bool = False,
    out: Path = Path("figures"),
) -> None:
    """Silhouette scores and clusters by layer: of letters against phones, or of several models, as after transfer.

    Args:
        log_dirs: Recipes' log folders.
        groups: The groupings to compare.
        windows: Use aligned, masked windows, as the thesis does, instead of single frames.
        out: Where the charts and the cluster maps go.
    """
    out.mkdir(parents=True, exist_ok=True)
    for number, log_dir in enumerate(log_dirs):
        model, loader = _trained(log_dir)
        layers = ["input", "*.relu" if BLANK in model.symbols else "*.sigmoid"]
        everything = compute_profiles(model, loader, layers, list(groups), mask=windows, task=_task(model, windows))
        for profiles in map(everything.by, groups):
            if np.count_nonzero(profiles.counts) < 2:
                print(f"{log_dir}, by {profiles.grouping}: fewer than two groups have any frames.\n")
                continue
            rows: list[list[Any]] = []
            for name, layer in profiles.items():
                rows.append([name, *silhouettes(layer).values(), "; ".join(map(" ".join, group_clusters(layer, 87)))])
                layer.plot("clusters").savefig(out / f"run{number}-{profiles.grouping}-{name}.png")
            profiles.plot(kind="silhouette").savefig(out / f"run{number}-{profiles.grouping}-silhouettes.png")
            print(f"{log_dir}, by {profiles.grouping}")
            print_table(["layer", *(f"cut at {cut}" for cut in silhouettes(layer)), "clusters at 87"], rows)


def _trained(log_dir: Path) -> tuple[AcousticModel, DataLoader]:
    return load_model(log_dir), SpeechData(**data_settings(log_dir)).val_dataloader()


def _task(model: AcousticModel, windows: bool = False) -> Frames:
    return Frames(blank=0 if BLANK in model.symbols else None, windows=windows)


if __name__ == "__main__":
    run([alignment, inputs, clusters])
