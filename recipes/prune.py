"""python -m recipes.prune --log_dir lightning_logs/version_0: prune an MNIST recipe, train it on, and load it again."""

import copy
from pathlib import Path

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from lightning_neurogram import Criterion, Neurogram, load_pruned, prune
from recipes.command import newest_checkpoint, print_table, run
from recipes.vision.trained import load_trained


def prune_and_retrain(log_dir: Path, amount: float = 0.8, criterion: Criterion = "redundancy", epochs: int = 1) -> None:
    """Units are chosen on training images, so that the test set chooses nothing.

    Args:
        log_dir: A recipe's log folder. The retraining is logged beside it.
        amount: The share of hidden units to remove.
        criterion: How they are chosen.
        epochs: Of retraining.
    """
    model, data = load_trained(log_dir)
    pruned = prune(model, data.train_set, amount, criterion=criterion)
    logger = TensorBoardLogger(log_dir.parent, name="")
    Trainer(max_epochs=epochs, logger=logger, devices=1, callbacks=[Neurogram()]).fit(
        copy.deepcopy(pruned).train(), data
    )
    retrained = load_pruned(model, newest_checkpoint(Path(logger.log_dir)))
    scorer, rows = Trainer(logger=False, devices=1, enable_progress_bar=False), []
    for name, network in (("as trained", model), ("pruned", pruned), ("retrained", retrained)):
        accuracy = scorer.test(network, data, verbose=False)[0]["test_accuracy"]
        rows.append([name, sum(parameter.numel() for parameter in network.parameters()), f"{accuracy:.2%}"])
    print_table(["model", "parameters", "test accuracy"], rows)


if __name__ == "__main__":
    run(prune_and_retrain)
