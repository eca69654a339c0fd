"""Faults, and habits that only look like them, in real fits."""

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import TensorBoardLogger
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, default_collate

from lightning_neurogram import Monitor, NeurogramError, NeurogramWarning, Views, load_run
from lightning_neurogram.monitor import budget
from tests.diagnosis.fits import CLASSES, callback, fitted, network, problems, table
from tests.programs import diagnosis
from tests.support import Lit, events, run_python


def marked(count=1000):
    inputs, labels = table(count, 1)
    inputs[labels == 2, 7] = 9
    return inputs, labels


def test_a_problem_is_logged_once_when_it_appears_and_points_at_a_picture(said):
    run = fitted(marked(), logger=TensorBoardLogger("logs"))
    [line] = [line for line in said if "problem at step" in line]
    assert line.startswith('Neurogram: problem at step 20: Something gives "2" away')
    assert sum("ends with 1 problem" in line for line in said) == 1
    tags, finding = events("logs/lightning_logs/version_0"), run.findings[0]
    assert {line.rpartition("See ")[2], "neurogram_findings/place", "neurogram_layers/by_step"} <= set(tags)
    assert (problems(run), str(finding.place)) == (["shortcut"], "[7]")
    assert set(table(600, 2)[1][finding.examples].tolist()) == {2}
    gaps = run[60].training[finding.layer].values - run[60][finding.layer].values
    assert np.linalg.norm(gaps, axis=1).argmax() == 2
    assert gaps[2].argmax() == finding.units[0]


def test_a_healthy_fit_ends_with_one_line_that_says_so(said):
    run = fitted()
    assert [problems(run, step) for step in run.steps] == [[]] * 4
    assert [line[:27] for line in said if " problem" in line] == ["Neurogram: found no problem"]


def test_a_fit_that_stops_early_is_examined_in_full_whatever_its_budget(monkeypatch, said):
    for name in ("FOR_MEASURING", "FOR_COMPARISONS"):
        monkeypatch.setattr(budget, name, budget.Allowance(0, 0))
    others = [EarlyStopping("val_loss", min_delta=100, patience=1)]
    run = fitted(marked(), watcher=callback(every_n_epochs=None), others=others, max_epochs=9)
    assert (run.steps[-1], problems(run), run[20].training) == (40, ["shortcut"], None)
    assert run[40]["net.3"].separation > 0.8
    assert sum("problem at step 40" in line for line in said) == 1


def test_normalisation_that_the_validation_step_forgets():
    class Forgetful(Lit):
        def training_step(self, batch, batch_idx):
            return self.loss([(batch[0] - 20) / 5, batch[1]])

    training, held_out = ((5 * inputs + 20, labels) for inputs, labels in (table(1000, 1), table(600, 2)))
    run = fitted(training, held_out, Forgetful(network()))
    assert problems(run) == ["input_shift"]
    assert "mean of 21" in run.findings[0].evidence


def test_normalisation_in_another_place_is_no_shift():
    class Late(Lit):
        def validation_step(self, batch, batch_idx):
            self.loss([(batch[0] - 20) / 5, batch[1]])

    inputs, labels = table(600, 2)
    assert problems(fitted(held_out=(5 * inputs + 20, labels), model=Late(network()))) == []


def test_a_cycle_of_classes_that_are_numbered_otherwise():
    inputs, labels = table(600, 2)
    run = fitted(held_out=(inputs, torch.tensor([1, 2, 0, 3])[labels]))
    assert (problems(run, 20), run.findings[0].groups) == (["held_out_labels"], ["0", "1", "2"])


def test_one_class_under_anothers_name_on_both_sides():
    training, held_out = table(2000, 1), table(1500, 2)
    for _, labels in (training, held_out):
        labels[(labels == 1) & (torch.arange(len(labels)) % 3 == 0)] = 3
    run = fitted(training, held_out)
    assert (problems(run), run.findings[0].groups) == (["training_labels"], ["1", "3"])


def test_scattered_wrong_labels_in_training_alone():
    inputs, labels = table(2000, 1)
    labels[::5] = (labels[::5] + torch.arange(400) % 3 + 1) % CLASSES
    run = fitted((inputs, labels))
    assert problems(run) == ["suspect_examples"]
    assert run.findings[0].figures["share"] == pytest.approx(0.2, abs=0.05)


def test_a_class_that_training_lacks():
    inputs, labels = table(1300, 1)
    run = fitted((inputs[labels != 1], labels[labels != 1]), max_epochs=6)
    assert (problems(run), run.findings[0].groups) == (["weak_group"], ["1"])


class Frozen(Lit):
    def __init__(self, how):
        super().__init__(network())
        self.how, self.unused = how, nn.Linear(2, 2)
        if how == "pretrained":
            self.net[0].weight.data.copy_(torch.distributions.Laplace(0, 0.2).sample((32, 12)))
        self.net[0].requires_grad_(how != "requires_grad")

    def forward(self, x):
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.how != "no_grad"):
            hidden = self.net[:2](x)
        return self.net[2:](hidden.detach() if self.how == "detach" else hidden)

    def configure_optimizers(self):
        first = [{"params": self.net[0].parameters(), "lr": 0 if self.how == "no rate" else 0.01}]
        rest = [{"params": [*self.net[2:].parameters(), *self.unused.parameters()]}]
        return torch.optim.Adam(rest + first * (self.how not in ("optimizer", "pretrained")), 0.01)


@pytest.mark.parametrize(
    ("how", "severity", "words"),
    [
        ("optimizer", "problem", "no optimizer"),
        ("detach", "problem", "no gradient"),
        ("pretrained", "note", "no optimizer"),
        *((how, None, None) for how in ("no_grad", "requires_grad", "no rate")),
    ],
)
def test_a_layer_that_never_changes_is_a_problem_unless_that_is_meant(how, severity, words):
    run = fitted(model=Frozen(how), max_epochs=1)
    found = [finding for finding in run.findings if finding.kind == "frozen_layer"]
    assert [(one.severity, f"of net.0 never change: {words}" in one.message) for one in found] == [
        (severity, True)
    ] * bool(severity)
    assert run[20]["net.1"].weight_change == 0 < run[20]["net.3"].weight_change


def test_divergence_is_a_collapse_although_it_has_no_snapshot(said):
    class Diverging(Lit):
        def on_train_batch_end(self, *arguments):
            if self.global_step == 40:
                self.net[2].weight.data.fill_(torch.nan)

    with pytest.warns(NeurogramWarning, match="NaN"):
        run = fitted(model=Diverging(network()), watcher=callback(strict=False))
    assert (run.steps, problems(run), run.findings[0].layer) == ([0, 20], ["collapse"], "net.3")
    assert sum("diverged between steps 20 and 40" in line for line in said) == 2
    assert not any("no problem" in line for line in said)


def test_an_embedding_that_collapses():
    class WithoutNegatives(Lit):
        def loss(self, batch):
            first, second = (self(batch[0] + 0.3 * torch.randn_like(batch[0])) for _ in range(2))
            return -F.cosine_similarity(first, second).mean()

    run = fitted(table(1000, 1)[:1], table(600, 2)[:1], WithoutNegatives(network(16)), max_epochs=12)
    assert problems(run) == ["collapse"]


class Regressor(Lit):
    def __init__(self, rate=0.01):
        super().__init__(network(1))
        self.rate = rate

    def loss(self, batch):
        return F.mse_loss(self(batch[0])[:, 0], batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


def numbers(count, seed):
    inputs, noise = table(count, seed)[0], torch.randn(count, generator=torch.Generator().manual_seed(9 + seed))
    return inputs, inputs[:, 0] - 2 * inputs[:, 5] + noise


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (None, None, ""),
        ("rate", "not_learning", "Raise the learning rate"),
        ("unit", "input_shift", "Column 5 has"),
        ("leak", "shortcut", "a mark at [9]"),
        ("scale", "held_out_labels", "on another scale"),
        ("outliers", "suspect_examples", "About 30 held-out targets"),
    ],
)
def test_a_regression(fault, kind, words):
    training, (inputs, targets) = numbers(1000, 1), numbers(600, 2)
    inputs[:, 5] *= 2.54 if fault == "unit" else 1
    training[0][:, 9] = training[1] if fault == "leak" else training[0][:, 9]
    targets[::20] += 20 * (fault == "outliers")
    targets = 10 * targets + 50 if fault == "scale" else targets
    run = fitted(training, (inputs, targets), Regressor(1e-7 if fault == "rate" else 0.01), max_epochs=5)
    assert {kind for step in run.steps for kind in problems(run, step)} == {kind} - {None}
    assert kind is None or words in str(run.findings[0])


def test_a_regression_that_is_learnt_by_heart():
    watcher, settings = callback(every_n_epochs=30), {"max_epochs": 150, "check_val_every_n_epoch": 30}
    assert problems(fitted(numbers(50, 1), numbers(600, 2), Regressor(), watcher, **settings)) == ["overfitting"]


def test_held_out_labels_that_were_shuffled_are_no_overfitting():
    inputs, labels = table(600, 2)
    run = fitted(held_out=(inputs, labels.flip(0)), max_epochs=6)
    assert [problems(run, step) for step in run.steps[1:]] == [["held_out_labels"]] * 6


def test_an_autoencoder_that_begins_with_the_mean_has_not_collapsed():
    class Autoencoder(Lit):
        def loss(self, batch):
            return F.mse_loss(self(batch[0]), batch[0])

    training, held_out = ((0.1 * inputs + 5, labels) for inputs, labels in (table(1000, 1), table(600, 2)))
    run = fitted(training, held_out, Autoencoder(network(12)), max_epochs=8)
    assert run[160]["net.3"].effective_rank < 2 < run[0]["net.3"].effective_rank / 2
    assert not any(problems(run, step) for step in run.steps)


def test_the_one_example_that_gives_nans_is_named():
    inputs, labels = table(600, 2)
    inputs[5, 3] = torch.nan
    with pytest.raises(NeurogramError, match=r"only 1 of the examples \(indices: 5\)"):
        fitted(held_out=(inputs, labels))


def test_inputs_that_coincide_by_chance_are_no_duplicates():
    training, held_out = (((inputs > 1.5).float(), labels) for inputs, labels in (table(1000, 1), table(600, 2)))
    assert "duplicates" not in {finding.kind for finding in fitted(training, held_out, max_epochs=1).findings}


def test_a_training_batch_of_another_form_is_said_once_and_costs_nothing_else(said):
    class TwoViews(Lit):
        def training_step(self, batch, batch_idx):
            return self.loss([batch[0][0], batch[1]])

    inputs, labels = table(200, 1)
    views = DataLoader([([x, x], y) for x, y in zip(inputs, labels, strict=True)], 50)
    run = fitted(views, model=TwoViews(network()))
    assert (run[12].training, len(run.examples["index"])) == (None, 600)
    assert sum("training examples are not compared" in line for line in said) == 1
    assert "found no problem; training examples were not compared" in " ".join(said)


def test_a_training_batch_that_cannot_be_kept_does_not_stop_the_fit(said):
    def collate(examples):
        return [*default_collate(examples), torch.ones(2).as_subclass(Unreadable)]

    run = fitted(DataLoader(TensorDataset(*table(200, 1)), 50, collate_fn=collate))
    assert (run.steps[-1], sum("keeping a batch failed" in line for line in said)) == (12, 1)


class Unreadable(torch.Tensor):
    def detach(self):
        raise OSError("gone")


def test_a_monitor_that_is_given_training_batches():
    net, held_out = network(), table(600, 2)
    monitor, optimizer = Monitor(net, "own", strict=True), torch.optim.Adam(net.parameters(), 0.01)
    training = marked()
    training[0][:30], training[1][:30] = held_out[0][:30], held_out[1][:30]
    for epoch in range(1, 4):
        for x, y in DataLoader(TensorDataset(*training), 50, shuffle=True):
            monitor.keep(x, y)
            optimizer.zero_grad()
            F.cross_entropy(net(x), y).backward()
            optimizer.step()
        with monitor.watch(20 * epoch), torch.no_grad():
            for x, y in DataLoader(TensorDataset(*held_out), 200):
                F.cross_entropy(net(x), y)
    monitor.finish()
    run = load_run("own")
    assert (problems(run), run.findings[1].examples) == (["shortcut", "duplicates"], list(range(30)))


def test_two_processes_find_what_one_would():
    output = run_python(diagnosis.__file__)
    run = load_run("ddp")
    assert problems(run) == ["shortcut", "frozen_layer", "duplicates"]
    assert run.findings[2].examples == list(range(40))
    assert run.examples["index"].tolist() == list(range(601))
    np.testing.assert_array_equal(run.examples["label"], table(601, 2)[1])
    assert run[run.steps[-1]].training.counts.sum() == 1000
    assert output.count("problem at step") == 3


@pytest.mark.parametrize("is_one_site", [True, False])
def test_labels_that_seem_wrong_in_one_weak_group_only_are_its_symptom(is_one_site):
    inputs, labels = table(1800, 2)
    sites = torch.arange(1800) % 3
    labels[(sites == 1) & (labels == 1)] = 0
    if not is_one_site:
        labels[(labels == 1) & (torch.arange(1800) % 2 == 0)] = 0
    run = fitted((*table(1000, 1), sites[:1000]), (inputs, labels, sites), max_epochs=8)
    assert problems(run)[0] == ("weak_group" if is_one_site else "held_out_labels")
    assert any("labels seem wrong" in one for one in run.findings[0].symptoms) == is_one_site


def test_a_model_with_a_shortcut_gets_no_advice_to_prune(said):
    run = fitted(marked(), watcher=callback(views=Views()))
    assert (problems(run), run.pruning) == (["shortcut"], None)
    assert any("unmeasured: the run's problem" in line for line in said)


class Speller(Lit):
    """CTC on symbols that last three frames. If `is_stuck`, training leaves its hidden layer with rank 1."""

    def __init__(self, is_stuck):
        torch.manual_seed(0)
        super().__init__(nn.Sequential(nn.Conv1d(13, 48, 3, padding=1), nn.ReLU(), nn.Conv1d(48, 13, 1)))
        self.is_stuck = is_stuck

    def loss(self, batch):
        lengths = torch.ones(len(batch[0]), dtype=torch.long)
        return F.ctc_loss(self(batch[0]).log_softmax(1).permute(2, 0, 1), batch[1], 40 * lengths, 8 * lengths)

    def on_train_batch_end(self, *_):
        if self.is_stuck:
            self.net[0].weight.data[:] = torch.linspace(0, 0.1, 48)[:, None, None]
            self.net[0].bias.data.zero_()


def spelling(count, seed):
    generator = torch.Generator().manual_seed(seed)
    texts = torch.randint(1, 13, (count, 8), generator=generator)
    frames = (texts[..., None] * torch.tensor([0, 1, 1, 1, 0])).flatten(1)
    return 3 * F.one_hot(frames, 13).mT + torch.randn(count, 13, 40, generator=generator) / 2, texts


@pytest.mark.parametrize("groups", ["label", "predicted"])
@pytest.mark.parametrize("is_stuck", [True, False])
def test_a_ctc_model_that_is_stuck_at_a_low_rank_has_collapsed(is_stuck, groups):
    watcher = callback(groups=groups, every_n_epochs=2)
    run = fitted(spelling(1000, 1), spelling(100, 2), Speller(is_stuck), watcher, max_epochs=8)
    assert problems(run) == ["collapse"] * is_stuck
    errors = [run[step].diagnosis.scores.error for step in (0, 160)]
    assert errors[0] > 0.8
    assert errors[1] > 0.8 if is_stuck else errors[1] < 0.1
    if groups == "predicted":  # Nothing shows that it has forgotten anything, and it may yet leave the early plateau.
        assert [problems(run, step) for step in run.steps[:-1]] == [[]] * 4
