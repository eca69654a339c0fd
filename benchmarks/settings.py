"""Where the benchmarks find their data, and keep what they train."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """The corpora are downloaded to their folders if they are not there.

    Args:
        mnist: MNIST's folder.
        fashion: Fashion-MNIST's.
        arctic: CMU ARCTIC's.
        work: Keeps the trained layers' profiles from one run to the next.
        seed: Of the models and the random inputs. The layout was tuned on 0 and 1.
        device: Where snapshots and the fine-tune run.
        recipes: The configs whose whole fits are timed.
        epochs: Of those fits and of the fine-tune, instead of their own.
    """

    mnist: str = "data"
    fashion: str = "data"
    arctic: str = "data"
    work: Path = Path("data/benchmarks")
    seed: int = 2
    device: str = "cpu"
    recipes: tuple[str, ...] = (
        "mnist_mlp",
        "mnist_wrong_train_labels",
        "mnist_cnn",
        "fashion_cnn",
        "fashion_wrong_test_labels",
        "mnist_padded",
        "mnist_shifted",
        "mnist_confidence",
        "w2p_shallow",
    )
    epochs: int | None = None
