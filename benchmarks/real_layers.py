"""The profiles of dense, convolutional and speech layers after each epoch of a real training."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from pytorch_lightning import seed_everything
from pytorch_lightning.callbacks import LambdaCallback

from benchmarks.settings import Settings
from benchmarks.timing import quiet_trainer
from lightning_neurogram import Frames, compute_profiles
from recipes.speech.data import SpeechData
from recipes.speech.models import Wav2Letter
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier

EPOCHS = 20
SPEECH = {"task": Frames(utterances=48), "groups": "phone"}
MODELS = {
    "MNIST MLP": lambda at: (Classifier(dense=(128,)), MNISTData(at.mnist, batch_size=128), {}),
    "Fashion MLP": lambda at: (Classifier(dense=(512, 256)), MNISTData(at.fashion, "fashion", batch_size=128), {}),
    "MNIST CNN": lambda at: (Classifier((64, 128)), MNISTData(at.mnist, batch_size=128), {}),
    "Fashion CNN": lambda at: (Classifier((128, 128)), MNISTData(at.fashion, "fashion", batch_size=128), {}),
    "W2P": lambda at: (
        Wav2Letter([(128, 16), (128, 7), (256, 7)], learning_rate=0.002),
        SpeechData(at.arctic, targets="phones", batch_size=8),
        SPEECH,
    ),
}


@dataclass(frozen=True)
class RealLayer:
    """Both arrays have an axis of epochs in front."""

    name: str
    naps: np.ndarray
    values: np.ndarray


def real_layers(settings: Settings) -> list[RealLayer]:
    layers = []
    for model in MODELS:
        path = settings.work / f"{model} {settings.seed}.npz"
        if not path.exists():
            settings.work.mkdir(parents=True, exist_ok=True)
            np.savez(path, **_trained(model, settings))
        with np.load(path) as stored:
            names = [name for name in stored if not name.endswith("/values")]
            layers += [RealLayer(f"{model}, {name}", stored[name], stored[f"{name}/values"]) for name in names]
    return layers


def _trained(name: str, settings: Settings) -> dict[str, list[np.ndarray]]:
    seed_everything(settings.seed, verbose=False)
    (model, data, arguments), history = MODELS[name](settings), defaultdict(list)

    def note(*_: object) -> None:
        for layer in compute_profiles(model, data.val_dataloader(), **arguments).values():
            history[layer.name].append(layer.nap)
            history[f"{layer.name}/values"].append(layer.values)

    with tempfile.TemporaryDirectory() as folder:
        noting = [LambdaCallback(on_train_epoch_end=note)]
        quiet_trainer(folder, noting, max_epochs=EPOCHS, limit_val_batches=0, gradient_clip_val=1).fit(model, data)
    return history
