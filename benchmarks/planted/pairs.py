"""The pairs of model and data, each with the settings of a healthy fit."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from benchmarks.planted import corpora, modalities, networks
from benchmarks.planted.corpora import Corpus, Folders


@dataclass(frozen=True)
class Pair:
    """What comes in twos is for a mild fault and a strong one."""

    corpus: Callable[[Folders], Corpus]
    modality: modalities.Modality
    network: Callable[[int, float], nn.Module]
    training_size: int = 8000
    held_out_size: int = 2000
    epochs: int = 4
    batch_size: int = 64
    adam_rate: float = 2e-3
    sgd_rate: float = 0.03
    sgd_epochs: int = 4
    deadly_rates: tuple[float, float] = (0.3, 1.0)
    small_training_sizes: tuple[int, int] = (500, 150)
    steps_to_memorise: int = 600
    long_epochs: int = 20
    backbone: tuple[str, ...] = ("backbone",)
    pretrained: bool = False
    head: str = "head"


_DIGITS = modalities.Images(0.131, 0.308, flips=False)
_CLOTHES = modalities.Images(0.286, 0.353, flips=True)

PAIRS = {
    "mlp": Pair(
        lambda folders: corpora.images(folders.mnist, "mnist"), _DIGITS, networks.image_mlp, 12_000, adam_rate=1e-3
    ),
    "cnn": Pair(
        lambda folders: corpora.images(folders.fashion, "fashion"),
        _CLOTHES,
        networks.image_cnn,
        training_size=8000,
        adam_rate=3e-3,
        deadly_rates=(0.5, 2.0),
    ),
    "text": Pair(
        lambda folders: corpora.sentences(folders.sst2),
        modalities.Tokens(),
        networks.text_network,
        training_size=6920,
        adam_rate=6e-4,
        sgd_rate=0.07,
        sgd_epochs=10,
        deadly_rates=(0.5, 3.0),
        small_training_sizes=(1000, 300),
    ),
    "resnet": Pair(
        lambda folders: corpora.images(folders.fashion, "fashion"),
        _CLOTHES,
        networks.pretrained_resnet,
        training_size=1680,
        held_out_size=1000,
        batch_size=56,
        adam_rate=3e-3,
        sgd_rate=0.02,
        deadly_rates=(1.0, 10.0),
        small_training_sizes=(224, 112),
        steps_to_memorise=120,
        long_epochs=15,
        backbone=("conv1", "bn1", "layer1"),
        pretrained=True,
        head="fc",
    ),
    "audio": Pair(lambda folders: corpora.phones(folders.arctic), modalities.Spectrograms(), networks.audio_cnn),
    "table": Pair(lambda folders: corpora.table(), modalities.Columns(), networks.table_mlp, training_size=12_000),
}
TUNING_PAIRS = ("mlp", "cnn", "text")
