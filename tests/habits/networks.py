"""Habits of networks, and of how the steps call them."""

import copy

import timm
import torch
import torchvision
from timm.utils import ModelEmaV3
from torch import nn
from torch.nn import functional as F

from tests.habits.common import CLASSES, Habit, Supervised, cnn, images, labels


class NoForward(Habit):
    layer = "encoder.2"

    def __init__(self):
        super().__init__()
        self.encoder, self.classifier = cnn()[:4], nn.Linear(180, CLASSES)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.classifier(self.encoder(batch[0])), batch[1])

    def validation_step(self, batch, batch_idx):
        logits = self.classifier(self.encoder(batch[0]))
        self.report(F.cross_entropy(logits, batch[1]), logits.argmax(1), batch[1])


class HeadThatForwardLacks(Supervised):
    """A linear probe: forward gives the features of a frozen backbone."""

    def __init__(self):
        super().__init__(cnn(outputs=24).requires_grad_(False).eval())
        self.probe = nn.Linear(24, CLASSES)

    def scores(self, batch):
        with torch.no_grad():
            features = self(batch[0])
        return self.probe(features), batch[1]


class CosineToPrototypes(Supervised):
    """No module gives the logits."""

    def __init__(self):
        super().__init__(cnn(outputs=10))
        self.prototypes = nn.Parameter(torch.randn(CLASSES, 10))

    def scores(self, batch):
        return 8 * F.normalize(self(batch[0])) @ F.normalize(self.prototypes).T, batch[1]


class ForwardGivesClassNumbers(Supervised):
    """As for deployment; the steps call the network itself."""

    def forward(self, x):
        return self.net(x).argmax(1)

    def scores(self, batch):
        return self.net(batch[0]), batch[1]


class FlipAveraging(Supervised):
    """Test-time augmentation. The layer's plain name stands for its first call."""

    def validation_step(self, batch, batch_idx):
        x, y = batch
        probabilities = (self(x).softmax(1) + self(x.flip(2)).softmax(1) + self(x.flip(2, 3)).softmax(1)) / 3
        self.report(F.nll_loss(probabilities.log(), y), probabilities.argmax(1), y)


class EnsembleOfProbabilities(Habit):
    """Members are trained apart, and validation scores their mean without a loss."""

    layer = "members.1.2"

    def __init__(self):
        super().__init__()
        self.members = nn.ModuleList(cnn() for _ in range(3))

    def forward(self, x):
        return sum(member(x).softmax(1) for member in self.members) / len(self.members)

    def training_step(self, batch, batch_idx):
        return sum(F.cross_entropy(member(batch[0]), batch[1]) for member in self.members)

    def validation_step(self, batch, batch_idx):
        self.log("val_acc", (self(batch[0]).argmax(1) == batch[1]).float().mean())


class EmaCopyInValidation(Supervised):
    layer = "ema.module.2"

    def __init__(self):
        super().__init__()
        self.ema = ModelEmaV3(self.net, decay=0.7).requires_grad_(False)

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.ema.update(self.net)

    def validation_step(self, batch, batch_idx):
        logits = self.ema.module(batch[0])
        self.report(F.cross_entropy(logits, batch[1]), logits.argmax(1), batch[1])


class Distillation(Supervised):
    """The teacher runs first, and the student is scored."""

    def __init__(self):
        super().__init__()
        self.teacher = copy.deepcopy(self.net).requires_grad_(False).eval()

    def losses(self, x, y):
        with torch.no_grad():
            taught = self.teacher(x).softmax(1)
        logits = self(x)
        return 0.2 * F.kl_div(logits.log_softmax(1), taught, reduction="batchmean") + F.cross_entropy(logits, y), logits

    def training_step(self, batch, batch_idx):
        return self.losses(*batch)[0]

    def validation_step(self, batch, batch_idx):
        loss, logits = self.losses(*batch)
        self.report(loss, logits.argmax(1), batch[1])


class ManualOptimisation(Supervised):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.net[:2].parameters(), 0.1), torch.optim.Adam(self.net[5].parameters(), 0.01)


class ColourImages(Supervised):
    @staticmethod
    def rows(split):
        return list(zip(images(split, channels=3), labels(split), strict=True))


class TimmResNet(ColourImages):
    """In channels_last, which the step sets."""

    layer = "net.layer2.0"

    def __init__(self):
        net = timm.create_model("test_resnet", num_classes=CLASSES, channels=(8, 8, 12, 12), stem_width=8)
        super().__init__(net.to(memory_format=torch.channels_last))

    def scores(self, batch):
        x = F.interpolate(batch[0], scale_factor=4)
        return self(x.contiguous(memory_format=torch.channels_last)), batch[1]


class TorchvisionTransformer(ColourImages):
    """Attention takes its fast path in validation, which rounds differently from the slow one."""

    layer = "net.encoder.layers.encoder_layer_0"

    @staticmethod
    def unit_means(output, batch):
        return output.mean(1)

    def __init__(self):
        sizes = {"num_layers": 2, "num_heads": 2, "hidden_dim": 12, "mlp_dim": 20}
        super().__init__(torchvision.models.VisionTransformer(8, 4, num_classes=CLASSES, **sizes))
