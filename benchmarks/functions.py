"""Each public function, called once with its set-up, against one forward pass over the held-out data."""

import io
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import torch
from pytorch_lightning import seed_everything
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision.models import resnet18

import lightning_neurogram as neurogram
from benchmarks.figure import Figure
from benchmarks.inputs import Patterns
from benchmarks.settings import Settings
from benchmarks.timing import in_turns, seconds
from recipes.speech.data import SpeechData
from recipes.speech.dataset import collate
from recipes.speech.models import Wav2Letter
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier

Calls = dict[str, Callable[[], object]]


def figures(settings: Settings) -> Iterator[Figure]:
    logging.disable(logging.INFO)
    seed_everything(settings.seed, verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        for name, model, loader, calls in _cases(settings, folder):
            (forward,) = in_turns(partial(_forward, model, loader), rounds=3)
            for call, work in calls.items():
                ours = seconds(work)
                yield Figure(f"{name}: `{call}`", ours, f"{len(loader.dataset):,} examples", ours / forward)


def _cases(settings: Settings, folder: str) -> Iterator[tuple[str, nn.Module, DataLoader, Calls]]:
    digits = MNISTData(settings.mnist)
    digits.prepare_data()
    digits.setup("test")
    for name, model, loader in [
        ("MNIST CNN", Classifier((128, 128)), DataLoader(Subset(digits.test_set, range(2000)), 100)),
        ("ResNet-18, 96 px", resnet18(num_classes=37), DataLoader(Patterns(370, 37, 96), 32)),
    ]:
        yield name, model.eval(), loader, _calls(model, loader, {})
    speech = SpeechData(settings.arctic, targets="phones")
    speech.prepare_data()
    utterances, model = speech.splits[1], Wav2Letter([(256, 48), *[(256, 7)] * 4])
    model.build(utterances.classes, speech.features.bands)
    loader, frames = DataLoader(Subset(utterances, range(48)), 16, collate_fn=collate), {"task": neurogram.Frames()}
    profile = partial(neurogram.compute_profiles, model, loader, groups="phone", examples_per_group=50)
    space = neurogram.shared_space(profile(**frames), "disc")
    calls = _calls(model, loader, frames, "phone") | {
        "compute_profiles, windows": partial(profile, task=neurogram.Frames(windows=True)),
        "evaluate_alignment": partial(neurogram.evaluate_alignment, model, loader),
        "animate": lambda: space.animate(neurogram.utterance_activity(model, loader), f"{folder}/utterance.gif"),
    }
    yield "W2P shallow", model.eval(), loader, calls


def _calls(model: nn.Module, loader: DataLoader, task: dict, groups: str = "label") -> Calls:
    profile = partial(neurogram.compute_profiles, model, loader, groups=groups, **task)
    profiles = profile()
    last = list(profiles)[-1]
    return {
        "compute_profiles": profile,
        "plot": lambda: profiles.plot().savefig(io.BytesIO()),
        "shared_space": partial(neurogram.shared_space, profiles),
        "explain": partial(neurogram.explain, model, loader, last, range(10), **task),
        "prune": partial(neurogram.prune, model, loader, 0.5, **task),
        "compare_pruning, one amount": partial(neurogram.compare_pruning, model, loader, amounts=[0.5], **task),
    }


def _forward(model: nn.Module, loader: DataLoader) -> None:
    with torch.no_grad():
        for batch in loader:
            model(batch["features"] if isinstance(batch, dict) else batch[0])
