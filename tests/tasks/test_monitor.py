"""`Monitor`, around loops that know nothing of it."""

from contextlib import nullcontext

import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from lightning_neurogram import Monitor, Neurogram, NeurogramError, NeurogramWarning, Run, compute_profiles, load_run
from tests.callbacks.test_models import Encoder, padded, sentences
from tests.support import Lit, assert_same_profiles, cnn, events, fit, images, loaders
from tests.tasks import models


def train(model, monitor, loss=None, epochs=range(3), data=None, backward=torch.Tensor.backward, keeps=False):
    """Returns the validation losses."""
    loss = loss or (lambda batch: F.cross_entropy(model(batch[0]), batch[1]))
    optimizer, (training, validation), losses = torch.optim.Adam(model.parameters(), 0.01), data or loaders(), []
    for epoch in epochs:
        model.train()
        for batch in training:
            if keeps:
                monitor.keep(*batch)
            optimizer.zero_grad()
            backward(loss(batch))
            optimizer.step()
        model.eval()
        with monitor.watch(5 * epoch + 5) if monitor else nullcontext(), torch.no_grad():
            losses.append(sum(loss(batch).item() for batch in validation))
    return losses


def test_the_same_run_and_pictures_as_the_callbacks_and_training_as_without_it(said, ample_time):
    expected = train(cnn(), None)
    model = cnn()
    monitor = Monitor(model, "own", strict=True)
    assert train(model, monitor, keeps=True) == expected
    monitor.finish()
    run = load_run("own")
    assert (run.steps, run.pruning.measure.name) == ([5, 10, 15], "accuracy")
    assert "watching all of the validation loop" in said[0]
    assert_same_profiles(run[15], compute_profiles(model, images()))
    np.testing.assert_allclose(run[15].table.accuracy, compute_profiles(model, images()).table.accuracy)
    of_callback = events(fit(Neurogram(), Lit(cnn()), max_epochs=3)[0].log_dir)
    assert set(events("own")) == {tag.replace("net.", "") for tag in of_callback if tag.startswith("neurogram")}
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    "kind", [one for one in models.MODELS if one.measure != "loss" or issubclass(one, models.Regressor)]
)
@pytest.mark.parametrize("epochs", [1, 2])
def test_every_task(kind, epochs):
    torch.manual_seed(0)
    model = kind()
    data = DataLoader(model.data(), 16)
    train(model, Monitor(model, "own", strict=True, every_n_epochs=1), model.loss, range(epochs), (data, data))
    models.assert_plain_means(load_run("own")[5 * epochs], model, models.validated(model, data))


def test_an_autoencoder_gets_clusters_and_is_pruned_by_its_loss(ample_time):
    model = models.Autoencoder()
    train(model, monitor := Monitor(model, "own", strict=True), model.loss)
    monitor.finish()
    run = load_run("own")
    assert (run[15].groups[0], run[15].counts.sum(), run.pruning.measure.name) == ("cluster 1", 60, "loss")
    np.testing.assert_array_equal(run[5].counts, run[15].counts)


def test_a_loop_that_only_counts_right_answers_and_moves_its_batches():
    monitor, total = Monitor(model := cnn().eval(), "own", strict=True), torch.zeros(())
    for step in (0, 1):
        with torch.inference_mode(), monitor.watch(step):
            for x, y in DataLoader(images(), 7):
                total = total + (model(x.to("cpu") * 2).max(1)[1] == y).float().sum()
    for step in (0, 1):
        table = load_run("own")[step].table
        assert table.accuracy @ table.counts == pytest.approx(float(total) / 2)


def test_a_loop_that_only_fills_a_confusion_matrix():
    monitor, data = Monitor(model := models.Trimap(), "own", strict=True), [(x, y - 1) for x, y in model.data()]
    for step in (0, 1):
        with torch.no_grad(), monitor.watch(step):
            cells = sum(
                (model(x).argmax(1).flatten() + 3 * y.flatten()).bincount(minlength=9) for x, y in DataLoader(data, 8)
            )
        assert load_run("own")[step].counts.tolist() == cells.view(3, 3).sum(1).tolist()


def test_fabric_with_mixed_precision():
    fabric = lightning.Fabric(accelerator="cpu", precision="bf16-mixed")
    model = fabric.setup(cnn())
    train(model, monitor := Monitor(model, "own", strict=True), backward=fabric.backward)
    monitor.finish()
    np.testing.assert_allclose(
        load_run("own")[15]["2"].values, compute_profiles(model.module, images())["2"].values, atol=0.01
    )


def test_attention_keeps_its_fast_path(said):
    data, losses = [DataLoader(sentences(), 8, collate_fn=padded)] * 2, []
    for is_watched in (False, True):
        torch.manual_seed(0)
        model = Encoder(batch_first=True)

        def loss(batch, model=model):
            return F.cross_entropy(model(*batch[:-1]), batch[-1])

        losses.append(train(model, Monitor(model, "own", strict=True) if is_watched else None, loss, data=data))
    assert (losses[0], load_run("own").steps) == (losses[1], [5, 10, 15])
    assert "fast path" in said[0]


def test_held_out_data_of_its_own():
    train(model := cnn(), monitor := Monitor(model, "own", data=images(30, seed=5), strict=True))
    monitor.finish()
    assert_same_profiles(load_run("own")[15], compute_profiles(model, images(30, seed=5)))


def test_a_resumed_loop_has_one_history():
    train(model := cnn(), first := Monitor(model, "own"), epochs=range(2))
    torch.save(first.state_dict(), "state.pt")
    train(model, first, epochs=[2, 3])
    (second := Monitor(model, "own")).load_state_dict(torch.load("state.pt"))
    train(model, second, epochs=[4])
    assert load_run("own").steps == [5, 10, 25]


def test_nothing_is_measured_on_weights_that_were_never_watched(said):
    train(model := cnn(), monitor := Monitor(model, "own"))
    nn.init.zeros_(model[-1].weight)
    monitor.finish()
    assert (load_run("own").pruning, any("has changed since" in line for line in said)) == (None, True)


def test_mistakes_are_named_and_a_failing_loop_leaves_nothing_behind():
    monitor = Monitor(model := cnn(), "own")
    with pytest.raises(NeurogramError, match="did not call the model"), monitor.watch(0):
        pass
    with pytest.raises(RuntimeError, match="channels"), monitor.watch(0):
        model(torch.zeros(2, 5, 8, 8))
    assert torch.overrides._get_current_function_mode() is None
    train(model, monitor)
    with pytest.warns(NeurogramWarning, match="does not watch step 5"):
        train(model, monitor, epochs=[0])
    with pytest.raises(NeurogramError, match="Unknown layer"):
        train(model, Monitor(model, "other", layers="none"))


def test_a_single_validation_without_any_training():
    model, data = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(64, 4)
    monitor = Monitor(model, "logs")
    with monitor.watch(step=0), torch.no_grad():
        for x in data.split(16):
            F.cross_entropy(model(x), (x[:, 0] > 0).long())
    monitor.finish()
    assert load_run("logs")[0].counts.sum() == 64
    assert Run("logs/neurogram/fit").steps == [0]
