"""Habits of losses and metrics."""

import timm.data
import timm.loss
import torch
import torchmetrics
from torch import nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from tests.habits.common import CLASSES, VALIDATION, Habit, Supervised, cnn, images, labels


class TemplateWithBestAccuracy(Habit):
    """A shared step, a criterion module, and metric objects that are logged as such."""

    def __init__(self, rate=0.01):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net, self.criterion = cnn(), nn.CrossEntropyLoss(torch.tensor([1.0, 1.5, 2.0]), label_smoothing=0.1)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)
        self.mean_loss, self.best = torchmetrics.MeanMetric(), torchmetrics.MaxMetric()

    def forward(self, x):
        return self.net(x)

    def model_step(self, batch):
        logits = self.forward(batch[0])
        return self.criterion(input=logits, target=batch[1]), logits.argmax(1)

    def on_train_start(self):
        self.best.reset()

    def training_step(self, batch, batch_idx):
        return {"loss": self.model_step(batch)[0]}

    def validation_step(self, batch, batch_idx):
        loss, predicted = self.model_step(batch)
        self.mean_loss(loss)
        self.accuracy(predicted, batch[1])
        self.log_dict({"val_loss": self.mean_loss, "val_acc": self.accuracy})

    def on_validation_epoch_end(self):
        self.best(self.accuracy.compute())
        self.log("best", self.best.compute())

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}


class MetricsOnly(Supervised):
    """Validation computes no loss."""

    def __init__(self):
        super().__init__()
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)

    def validation_step(self, batch, batch_idx):
        self.accuracy.update(*self.scores(batch))
        self.log("val_acc", self.accuracy)


class MetricsOnlyWithShiftedLabels(MetricsOnly):
    @staticmethod
    def rows(split):
        return list(zip(labels(split) + 1, images(split), strict=True))

    def scores(self, batch):
        y, x = batch
        return self(x * 2), y - 1


class OutputsCollectedInLists(Supervised):
    """The step only gathers; loss and accuracy come at the epoch's end."""

    def __init__(self):
        super().__init__()
        self.outputs = []

    def validation_step(self, batch, batch_idx):
        self.outputs.append({"logits": self(batch[0]).cpu(), "labels": batch[1].cpu().numpy()})

    def on_validation_epoch_end(self):
        logits = torch.cat([output["logits"] for output in self.outputs])
        y = torch.cat([torch.from_numpy(output["labels"]) for output in self.outputs])
        self.report(F.cross_entropy(logits, y), logits.argmax(1), y)
        self.outputs.clear()


class NoGradOnTheStep(Supervised):
    @torch.no_grad()
    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)


class InferenceModeOnTheStep(Supervised):
    @torch.inference_mode()
    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)


class OwnLoss(Supervised):
    """Both steps take `loss` of what `scores` gives."""

    def predict(self, scores):
        return scores.argmax(1)

    def training_step(self, batch, batch_idx):
        return self.loss(*self.scores(batch))

    def validation_step(self, batch, batch_idx):
        scores, y = self.scores(batch)
        self.report(self.loss(scores, y), self.predict(scores), y)


class LogProbabilities(OwnLoss):
    def forward(self, x):
        return F.log_softmax(self.net(x), dim=1)

    def loss(self, scores, y):
        return F.nll_loss(scores, y)


class HandWrittenFocalLoss(OwnLoss):
    def loss(self, logits, y):
        right = logits.softmax(1)[torch.arange(len(y)), y]
        return -((1 - right) ** 2 * right.log()).mean()


class TimmLabelSmoothing(OwnLoss):
    """It gathers from log_softmax, and calls none of torch's losses."""

    def __init__(self):
        super().__init__()
        self.loss = timm.loss.LabelSmoothingCrossEntropy(0.1)


class OneLogit(OwnLoss):
    @staticmethod
    def rows(split):
        return list(zip(images(split), (labels(split) > 0).long(), strict=True))

    @staticmethod
    def membership():
        return F.one_hot((labels(VALIDATION) > 0).long())

    def __init__(self):
        super().__init__(cnn(outputs=1))

    def loss(self, logits, y):
        return F.binary_cross_entropy_with_logits(logits, y[:, None].float())

    def predict(self, logits):
        return logits[:, 0] > 0


class OneProbability(OneLogit):
    def forward(self, x):
        return self.net(x).squeeze(1).sigmoid()

    def loss(self, probabilities, y):
        return nn.BCELoss()(probabilities, y.float())

    def predict(self, probabilities):
        return probabilities > 0.5


class SigmoidLossOnOneHot(OwnLoss):
    """One label per example, though the loss is that of a multi-label task."""

    def loss(self, logits, y):
        return sigmoid_focal_loss(logits, F.one_hot(y, CLASSES).float(), reduction="mean")


def tags(split):
    y = labels(split)
    return torch.stack([y == 0, y > 0, y == 2, torch.arange(len(y)) % 3 == 0], 1).long()


class MultiLabel(Supervised):
    accuracy_metric = None

    @staticmethod
    def rows(split):
        return list(zip(images(split), tags(split), strict=True))

    @staticmethod
    def membership():
        return tags(VALIDATION)

    def __init__(self):
        super().__init__(cnn(outputs=4))
        self.criterion, self.f1 = nn.BCEWithLogitsLoss(), torchmetrics.F1Score("multilabel", num_labels=4)

    def training_step(self, batch, batch_idx):
        return self.criterion(self(batch[0]), batch[1].float())

    def validation_step(self, batch, batch_idx):
        logits, y = self.scores(batch)
        self.f1(logits.sigmoid(), y)
        self.log_dict({"val_loss": self.criterion(logits, y.float()), "val_f1": self.f1})


class VotesWithKlDivergence(Supervised):
    """The target is each class's share of the raters' votes."""

    @staticmethod
    def rows(split):
        return list(zip(images(split), F.one_hot(labels(split)) * 0.7 + 0.1, strict=True))

    def training_step(self, batch, batch_idx):
        return F.kl_div(self(batch[0]).log_softmax(1), batch[1], reduction="batchmean")

    def validation_step(self, batch, batch_idx):
        logits, votes = self.scores(batch)
        self.report(F.kl_div(logits.log_softmax(1), votes, reduction="batchmean"), logits.argmax(1), votes.argmax(1))


def partly_labelled(split):
    y = labels(split)
    return y.masked_fill(torch.arange(len(y)) % 5 == 0, 255)


class IgnoreIndex(Supervised):
    """A positive number marks the unlabelled, which only the loss call can tell."""

    @staticmethod
    def rows(split):
        return list(zip(images(split), partly_labelled(split), strict=True))

    @staticmethod
    def membership():
        return partly_labelled(VALIDATION)[:, None] == torch.arange(CLASSES)

    def __init__(self):
        super().__init__()
        self.criterion = nn.CrossEntropyLoss(ignore_index=255)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES, ignore_index=255)

    def training_step(self, batch, batch_idx):
        return self.criterion(*self.scores(batch))

    def validation_step(self, batch, batch_idx):
        logits, y = self.scores(batch)
        self.accuracy(logits, y)
        self.log_dict({"val_loss": self.criterion(logits, y), "val_acc": self.accuracy})


class AuxiliaryHead(Habit):
    """Deep supervision: the shallow head's loss comes first, and the deep head predicts."""

    layer = "deep.1"

    def __init__(self):
        super().__init__()
        self.stem = cnn()[:4]
        self.auxiliary = nn.Linear(180, CLASSES)
        self.deep = nn.Sequential(nn.Linear(180, 7), nn.Tanh(), nn.Linear(7, CLASSES))

    def forward(self, x):
        features = self.stem(x)
        return {"aux": self.auxiliary(features), "out": self.deep(features)}

    def loss(self, outputs, y):
        return 0.4 * F.cross_entropy(outputs["aux"], y) + F.cross_entropy(outputs["out"], y)

    def training_step(self, batch, batch_idx):
        return self.loss(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        outputs = self(batch[0])
        self.report(self.loss(outputs, batch[1]), outputs["out"].argmax(1), batch[1])


class ReconstructionBesideTheLabel(Habit):
    """A regression loss comes before the classification loss."""

    layer = "encoder.2"

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.SiLU())
        self.decoder, self.classifier = nn.Linear(10, 64), nn.Linear(10, CLASSES)

    def forward(self, x):
        code = self.encoder(x)
        return self.decoder(code).view_as(x), code, self.classifier(code)

    def losses(self, x, y):
        rebuilt, _, logits = self(x)
        return F.mse_loss(rebuilt, x) + F.cross_entropy(logits, y), logits

    def training_step(self, batch, batch_idx):
        return self.losses(*batch)[0]

    def validation_step(self, batch, batch_idx):
        loss, logits = self.losses(*batch)
        self.report(loss, logits.argmax(1), batch[1])


class TimmMixup(Supervised):
    """Training mixes the batch in place and has soft targets; validation has neither."""

    def __init__(self):
        super().__init__()
        self.mixup = timm.data.Mixup(0.4, cutmix_alpha=1.0, num_classes=CLASSES)
        self.soft_loss = timm.loss.SoftTargetCrossEntropy()

    def training_step(self, batch, batch_idx):
        return self.soft_loss(*self.scores(self.mixup(*batch)))


class MixupAndNoValidationLoss(MetricsOnly):
    """The only losses are those of training, and the first of them is against another example's label."""

    def training_step(self, batch, batch_idx):
        x, y = batch
        share, partner = 0.3 * torch.rand(()), torch.randperm(len(y))
        logits = self(x.lerp(x[partner], share))
        return share * F.cross_entropy(logits, y[partner]) + (1 - share) * F.cross_entropy(logits, y)
