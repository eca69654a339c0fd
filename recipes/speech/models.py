"""Wav2Letter and its variations, and Sim's frame classifier."""

import itertools
from collections import OrderedDict
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.text import WordErrorRate

from lightning_neurogram import NeurogramError
from recipes.command import newest_checkpoint
from recipes.speech.dataset import BLANK, SILENCES, SPACE

Batch = dict[str, Any]
_TRANSCRIPTS_LOGGED = 5


class AcousticModel(LightningModule):
    """Built once the symbols and bands are known: from a checkpoint's own record, or from the data."""

    layers: nn.Sequential

    def __init__(self) -> None:
        super().__init__()
        self.symbols: list[str] = []

    def build(self, symbols: list[str], bands: int) -> None:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        held_out = self.trainer.datamodule.splits[1]  # type: ignore[attr-defined]
        if not self.symbols:
            self.build(held_out.classes, len(held_out.band_hz))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["acoustic_model"] = {"kind": type(self).__name__, "symbols": self.symbols, "bands": self.bands}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["acoustic_model"]
        if not self.symbols:
            self.build(stored["symbols"], stored["bands"])
        elif self.symbols != stored["symbols"]:
            raise NeurogramError(f"The checkpoint predicts {stored['symbols']}, and the data has {self.symbols}.")

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def configure_optimizers(self) -> Any:
        """Adam, with a warm-up over a tenth of the steps and a linear decay over the second half."""
        rate, steps = self.hparams["learning_rate"], int(self.trainer.estimated_stepping_batches)
        optimizer = torch.optim.Adam(self.parameter_groups(), rate)
        falling = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(10 * (step + 1) / steps, 1, 2 - 2 * step / steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": falling, "interval": "step"}}


class Wav2Letter(AcousticModel):
    """1-D convolutions with batch norm before and ReLU after each, trained with CTC.

    Args:
        convolutions: The filters and the kernel of each hidden one. The first has stride 2.
        dropout: After each.
        masking: Hide random bands and stretches of time in training (SpecAugment).
        learning_rate: At its highest.
        pretrained: A checkpoint, or a recipe's log folder, whose layers this model starts from as far as they fit.
        freeze: Keep the "pretrained" layers, or all "batch_norms", as they are.
        reference_fan_in: If given, a convolution with n times this many weights per filter gets 1/n of the learning
            rate. Adam moves every weight equally far, so at one rate a few steps overwrite a wide layer's output.
        blank_prior: If given, the untrained model predicts the blank with this probability, whatever its input. A deep
            stack otherwise uses its hidden layers to learn that constant, and then stalls for thousands of steps.
    """

    def __init__(
        self,
        convolutions: list[tuple[int, int]],
        dropout: float = 0.1,
        masking: bool = True,
        learning_rate: float = 1e-3,
        pretrained: str | None = None,
        freeze: Literal["pretrained", "batch_norms"] | None = None,
        reference_fan_in: int | None = None,
        blank_prior: float | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.error_rate = WordErrorRate()  # With each symbol as a word.
        self._frozen: list[nn.Module] = []

    def build(self, symbols: list[str], bands: int) -> None:
        if symbols[0] != BLANK:
            raise NeurogramError('Wav2Letter learns from transcripts: set --data.targets to "letters" or "phones".')
        self.symbols, self.bands, width = symbols, bands, bands
        stages: OrderedDict[str, nn.Module] = OrderedDict()
        for number, (filters, kernel) in enumerate(self.hparams["convolutions"], 1):
            convolution = nn.Conv1d(width, filters, kernel, stride=2 if number == 1 else 1, padding=(kernel - 1) // 2)
            if number > 1:  # Start near the identity: a deep stack otherwise learns nothing for thousands of steps.
                convolution.weight.data = 0.5 * (
                    convolution.weight.data + nn.init.dirac_(torch.empty_like(convolution.weight))
                )
            parts = {"norm": _norm(width), "weights": convolution, "relu": nn.ReLU()}
            stages[f"conv{number}"] = nn.Sequential(OrderedDict(**parts, dropout=nn.Dropout(self.hparams["dropout"])))
            width = filters
        output = nn.Conv1d(width, len(symbols), 1)
        if (prior := self.hparams["blank_prior"]) is not None:
            if not 0 < prior < 1:
                raise NeurogramError(f"blank_prior must be between 0 and 1, not {prior}.")
            others = len(symbols) - 1
            nn.init.zeros_(output.weight)
            output.bias = nn.Parameter(torch.tensor([prior, *[(1 - prior) / others] * others]).log())
        stages["output"] = nn.Sequential(OrderedDict(norm=_norm(width), weights=output))
        self.layers = nn.Sequential(stages)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        pretrained, freeze = self.hparams["pretrained"], self.hparams["freeze"]
        if stage != "fit" or not (pretrained or freeze):
            return
        if not pretrained:
            raise NeurogramError("This config starts from a trained model. Pass its log folder as --model.pretrained.")
        copied = self._copy_from(load_model(Path(pretrained)))
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm1d)]
        self._frozen = {"pretrained": copied, "batch_norms": norms, None: []}[freeze]  # type: ignore[assignment]
        for module in self._frozen:
            module.requires_grad_(False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        [everything], reference = super().parameter_groups(), self.hparams["reference_fan_in"]
        if reference is None:
            return [everything]
        rate = self.hparams["learning_rate"]
        return [{"params": [one], "lr": rate * min(reference / one[0].numel(), 1)} for one in everything["params"]]

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        for module in self._frozen:  # Or their running statistics would still move.
            module.eval()

    def forward(self, features: Tensor) -> Tensor:
        """[utterances, bands, steps] to logits, [utterances, symbols, frames]."""
        return self.layers(features)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        features = _masked(batch["features"]) if self.hparams["masking"] else batch["features"]
        loss = self._loss(self(features), batch)
        self.log("train_loss", loss, batch_size=len(features))
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        logits, split = self(batch["features"]), "test" if self.trainer.testing else "val"
        paths = zip(logits.argmax(1).tolist(), self._frames(batch).tolist(), strict=True)
        heard = [self._scored([symbol for symbol, _ in itertools.groupby(path[:count])]) for path, count in paths]
        said = [self._scored(target) for target in batch["targets"].tolist()]
        self.error_rate.update(heard, said)
        unit = "letter" if SPACE in self.symbols else "phone"
        self.log(f"{split}_{unit}_error_rate", self.error_rate, prog_bar=True, batch_size=len(said))
        self.log(f"{split}_loss", self._loss(logits, batch), batch_size=len(said), sync_dist=True)
        if batch_idx == 0 and isinstance(self.logger, TensorBoardLogger) and not self.trainer.sanity_checking:
            pairs = zip(said[:_TRANSCRIPTS_LOGGED], heard, strict=False)
            lines = (f"    said:  {self._readable(one)}\n    heard: {self._readable(other)}" for one, other in pairs)
            self.logger.experiment.add_text(f"{split}_transcripts", "\n\n".join(lines), self.global_step)

    def _readable(self, symbols: str) -> str:
        """Letters joined into words; phones as they are."""
        return symbols.replace(" ", "").replace(SPACE, " ") if SPACE in self.symbols else symbols

    def _scored(self, numbers: list[int]) -> str:
        """The symbols that count for the error rate, between spaces: no blanks, padding or silences."""
        return " ".join(
            self.symbols[number] for number in numbers if number > 0 and self.symbols[number] not in SILENCES
        )

    def _frames(self, batch: Batch) -> Tensor:
        lengths = batch["lengths"]
        for convolution in (module for module in self.modules() if isinstance(module, nn.Conv1d)):
            lengths = (lengths + 2 * convolution.padding[0] - convolution.kernel_size[0]) // convolution.stride[0] + 1
        return lengths

    def _loss(self, logits: Tensor, batch: Batch) -> Tensor:
        log_probabilities = logits.float().log_softmax(1).permute(2, 0, 1)
        targets = batch["targets"].clamp(min=0)
        return F.ctc_loss(log_probabilities, targets, self._frames(batch), batch["target_lengths"], zero_infinity=True)

    def _copy_from(self, other: AcousticModel) -> list[nn.Module]:
        copied = []
        for (name, own), (other_name, theirs) in zip(
            self.layers.named_children(), other.layers.named_children(), strict=False
        ):
            shapes = [[tensor.shape for tensor in stage.state_dict().values()] for stage in (own, theirs)]
            if name != other_name or shapes[0] != shapes[1] or (name == "output" and other.symbols != self.symbols):
                break
            own.load_state_dict(theirs.state_dict())
            copied.append(own)
        if not copied:
            raise NeurogramError(f"Not even the first layer of {self.hparams['pretrained']} fits this model.")
        return copied


class FrameClassifier(AcousticModel):
    """Dense sigmoid layers on spliced frames, trained on the phone of the middle one.

    Args:
        hidden: The units of each layer.
        context: The number of spliced frames; odd.
        learning_rate: At its highest.
    """

    def __init__(self, hidden: list[int], context: int = 11, learning_rate: float = 1e-3) -> None:
        super().__init__()
        self.save_hyperparameters()

    def build(self, symbols: list[str], bands: int) -> None:
        if BLANK in symbols:
            raise NeurogramError(
                'The frame classifier learns from a phone for each step: set --data.targets to "frames".'
            )
        self.symbols, self.bands, width = symbols, bands, bands * self.hparams["context"]
        stages: OrderedDict[str, nn.Module] = OrderedDict()
        for number, units in enumerate(self.hparams["hidden"], 1):
            dense = nn.Linear(width, units)
            if number > 1:  # Scaled for the sigmoid's slope and centred on its 0.5, or deep stacks do not start.
                nn.init.xavier_uniform_(dense.weight, gain=4)
                dense.bias.data = -0.5 * dense.weight.data.sum(1)
            stages[f"dense{number}"], width = nn.Sequential(OrderedDict(weights=dense, sigmoid=nn.Sigmoid())), units
        stages["output"] = nn.Linear(width, len(symbols))
        self.layers = nn.Sequential(stages)

    def forward(self, features: Tensor) -> Tensor:
        """[utterances, bands, steps] to logits, [utterances, steps, phones]."""
        context = self.hparams["context"]
        return self.layers(F.pad(features, (context // 2,) * 2).unfold(2, context, 1).transpose(1, 2).flatten(2))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = F.cross_entropy(self(batch["features"]).flatten(0, 1), batch["targets"].flatten(), ignore_index=-1)
        self.log("train_loss", loss, batch_size=len(batch["lengths"]))
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        right = (self(batch["features"]).argmax(2) == batch["targets"])[batch["targets"] >= 0]
        name = f"{'test' if self.trainer.testing else 'val'}_frame_accuracy"
        self.log(name, right.float().mean(), prog_bar=True, batch_size=len(right), sync_dist=True)


def load_model(path: Path) -> AcousticModel:
    """From a checkpoint, or from the newest one in a recipe's log folder."""
    checkpoint = path if path.is_file() else newest_checkpoint(path)
    kind = (
        torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True).get("acoustic_model", {}).get("kind")
    )
    models: dict[str, type[AcousticModel]] = {model.__name__: model for model in (Wav2Letter, FrameClassifier)}
    if kind not in models:
        raise NeurogramError(f"{checkpoint} is not from a speech recipe.")
    return models[kind].load_from_checkpoint(checkpoint, map_location="cpu").eval()


def _norm(channels: int) -> nn.Module:
    """With TensorFlow's epsilon, as in the thesis. Torch's smaller one blows up channels that are nearly silent."""
    return nn.BatchNorm1d(channels, eps=1e-3)


def _masked(features: Tensor) -> Tensor:
    """SpecAugment: zeroes two random ranges of bands and two of time in each utterance."""
    for axis, widest in ((1, features.shape[1] // 8), (2, 8)) * 2:
        size = features.shape[axis]
        starts, widths = (
            torch.randint(bound, (len(features), 1), device=features.device) for bound in (size, widest + 1)
        )
        steps = torch.arange(size, device=features.device)
        features = features.masked_fill(((steps >= starts) & (steps < starts + widths)).unsqueeze(3 - axis), 0)
    return features
