"""python -m benchmarks.label_errors --root DATA --fashion_root DATA: are just the injected errors named?"""

import tempfile
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pytorch_lightning import seed_everything

from benchmarks.timing import quiet_trainer
from lightning_neurogram import Finding, Neurogram, compute_profiles, load_run
from recipes.command import print_table, run
from recipes.vision.data import MNISTData, Relabel
from recipes.vision.models import Classifier

SHARES = (0.9, 0.3)


def label_errors(findings: Sequence[Finding]) -> list[tuple[str, list[str]]]:
    return [(finding.kind, finding.groups) for finding in findings if finding.kind.endswith("_labels")]


def train(model: Classifier, data: MNISTData, epochs: int) -> list[list[Finding]]:
    """The findings of every snapshot."""
    with tempfile.TemporaryDirectory() as folder:
        quiet_trainer(folder, [Neurogram()], max_epochs=epochs, logger=False, limit_val_batches=0).fit(model, data)
        stored = load_run(folder)
        return [stored[step].findings or [] for step in stored.steps]


def measure(
    root: str = "data",
    fashion_root: str = "data",
    seeds: tuple[int, ...] = (1, 2, 3),
    epochs: int = 3,
    training_pairs: int = 2,
    held_out_pairs: int = 8,
) -> None:
    """Each seed draws its own pairs of classes. A case counts if the one label error reported is the injected one."""
    right, tried = Counter(), Counter()

    def score(case: str, findings: Sequence[Finding], expected: list) -> None:
        tried[case] += 1
        right[case] += label_errors(findings) == expected
        if label_errors(findings) != expected:
            print(f"{case}: expected {expected}, got {[finding.message for finding in findings]}", flush=True)

    for seed in seeds:
        seed_everything(seed, verbose=False)
        rng = np.random.default_rng(seed)
        for name, model, data in [
            ("MNIST MLP", Classifier(dense=(128,)), MNISTData(root)),
            ("Fashion CNN", Classifier((128, 128)), MNISTData(fashion_root, "fashion")),
        ]:
            for findings in train(model, data, epochs):
                score(f"{name}, clean, every snapshot", findings, [])
            clean, classes = data.test_set.targets, data.test_set.classes
            for source, target in (rng.choice(10, 2, replace=False).tolist() for _ in range(held_out_pairs)):
                for share in SHARES:
                    data.test_set.targets = Relabel("test", source, target, share, seed).applied(clean)
                    findings = compute_profiles(model, data.test_set, align=False).findings
                    expected = [("held_out_labels", [classes[source], classes[target]])]
                    score(f"{name}, {share:.0%} of a held-out class", findings, expected)
        for source, target in (rng.choice(10, 2, replace=False).tolist() for _ in range(training_pairs)):
            for share in SHARES:
                data = MNISTData(root, relabel=Relabel("train", source, target, share, seed))
                findings = train(Classifier(dense=(128,)), data, epochs)[-1]
                score(
                    f"MNIST MLP, {share:.0%} of a training class",
                    findings,
                    [("training_labels", [str(source), str(target)])],
                )
    print_table(["case", "right"], [[case, f"{right[case]} of {tried[case]}"] for case in sorted(tried)])


if __name__ == "__main__":
    run(measure)
