import numpy as np
import pytest
import torch
from scipy.stats import binom
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from lightning_neurogram import Neurogram, compute_profiles
from lightning_neurogram.diagnosis.attributes import LEVEL
from recipes.vision.data import MNISTData, Relabel
from recipes.vision.models import Classifier
from tests.support import Lit, cnn, events, fit, images, loaders, mlp

LABEL_ERRORS = ("held_out_labels", "training_labels")


@pytest.fixture(scope="module")
def mnist(corpora):
    data = MNISTData(str(corpora))
    data.setup("fit")
    return [(split.pixels / 255, split.targets) for split in (data.train_set, data.test_set)]


def trained(pixels, labels, epochs=3):
    torch.manual_seed(0)
    model, labels = Classifier(dense=(128,)), torch.as_tensor(labels)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for rows in torch.cat([torch.randperm(len(labels)) for _ in range(epochs)]).split(200):
        optimizer.zero_grad()
        F.cross_entropy(model(pixels[rows]), labels[rows]).backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def clean_model(mnist):
    return trained(*mnist[0])


def found(model, pixels, labels, *kinds):
    findings = compute_profiles(model, TensorDataset(pixels, torch.as_tensor(labels))).findings
    return [(finding.kind, finding.groups) for finding in findings if not kinds or finding.kind in kinds]


def test_clean_mnist_has_nothing_to_report(mnist, clean_model):
    assert found(clean_model, *mnist[1]) == []


@pytest.mark.parametrize(("source", "target", "share"), [(0, 1, 0.9), (4, 9, 0.3)])
def test_wrong_held_out_labels_are_named(mnist, clean_model, source, target, share):
    labels = Relabel("test", source, target, share).applied(mnist[1][1])
    [finding] = compute_profiles(clean_model, TensorDataset(mnist[1][0], torch.as_tensor(labels))).findings
    assert (finding.kind, finding.groups) == ("held_out_labels", [str(source), str(target)])
    wrong = (torch.as_tensor(labels) != torch.as_tensor(mnist[1][1])).sum() / (labels == target).sum()
    assert finding.figures["share"] == pytest.approx(float(wrong), abs=0.08)


@pytest.mark.parametrize(("source", "target", "share"), [(0, 1, 0.9), (3, 8, 0.3)])
def test_wrong_training_labels_are_named(mnist, source, target, share):
    model = trained(mnist[0][0], Relabel("train", source, target, share).applied(mnist[0][1]))
    assert found(model, *mnist[1]) == [("training_labels", [str(source), str(target)])]


def test_a_class_split_in_two_at_random_is_alike_and_no_label_error(mnist):
    def split(pixels, labels):
        pixels, labels = pixels[labels != 9], labels[labels != 9]
        return pixels, np.where((labels == 2) & (np.arange(len(labels)) % 2 == 0), 9, labels)

    [(kind, groups)] = found(trained(*split(*mnist[0])), *split(*mnist[1]))
    assert (kind, sorted(groups)) == ("alike_classes", ["2", "9"])


def test_inverted_images_resemble_no_class(mnist, clean_model):
    pixels, labels = mnist[1][0].clone(), mnist[1][1]
    odd = (labels == 7) & (np.arange(len(labels)) % 2 == 0)
    pixels[odd] = 1 - pixels[odd]
    [(kind, groups)] = found(clean_model, pixels, labels, "unfamiliar_examples", *LABEL_ERRORS)
    assert (kind, groups[0]) == ("unfamiliar_examples", "7")


def test_sharpened_logits_are_overconfident(mnist, clean_model):
    sharpened = nn.Sequential(clean_model, nn.Linear(10, 10, bias=False))
    sharpened[1].weight.data = 10 * torch.eye(10)
    assert [kind for kind, _ in found(sharpened, *mnist[1])] == ["overconfidence"]


def test_dead_units_are_a_note_in_tensorboard_and_the_stored_run(said):
    net = mlp()
    net[1].bias.data[:6] = -1e3
    trainer, run = fit(model=Lit(net))
    [finding] = [finding for finding in run.findings if finding.kind == "unused_units"]
    assert (finding.layer, finding.figures) == ("net.2", {"share": 0.5})
    assert (finding.severity, finding.units) == ("note", list(range(6)))
    assert not any(finding.message in line for line in said)
    assert finding.advice.encode() in events(trainer.log_dir)["neurogram_findings/list"][-1][1].tensor.string_val[0]


@pytest.mark.parametrize(("per_group", "too_small"), [(2, True), (200, False)])
def test_a_sample_that_is_too_small_is_said_plainly(per_group, too_small):
    findings = compute_profiles(mlp(), images(600), examples_per_group=per_group).findings
    assert any("Raise examples_per_group" in finding.advice for finding in findings) == too_small


def test_an_encoded_attribute_is_found():
    data = [(x + 0.5 * (n % 2), y, {"scanner": "AB"[n % 2], "day": n // 30}) for n, (x, y) in enumerate(images(120))]
    run = fit(Neurogram(data, groups=["label", "scanner", "day"], every_n_epochs=1), data=loaders())[1]
    [finding] = [finding for finding in run.findings if finding.kind == "encoded_attribute"]
    assert finding.groups == ["scanner"]
    assert finding.figures["p"] <= LEVEL


def test_a_random_attribute_is_reported_no_more_often_than_the_level():
    model, trials, reports = cnn(), 300, 0
    for seed in range(trials):
        lots = np.random.default_rng(seed).integers(3, size=60)
        data = TensorDataset(*images().tensors, torch.from_numpy(lots))
        findings = compute_profiles(model, data, groups=["label", lambda batch: batch[2]], align=False).findings
        reports += any(finding.kind == "encoded_attribute" for finding in findings)
    assert reports <= binom.ppf(0.95, trials, LEVEL)
