"""The networks. Each takes its number of classes and its dropout, and ends in a linear `head`."""

from collections import OrderedDict

from torch import Tensor, nn

from benchmarks.planted.corpora import BANDS, COLUMNS, FRAMES, PADDING, VOCABULARY


class Network(nn.Module):
    """A backbone, a hidden layer and a head."""

    def __init__(self, backbone: nn.Module, features: int, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.backbone = backbone
        self.hidden = nn.Linear(features, width)
        self.relu = nn.ReLU()
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, classes)
        self.stray_detach = False

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.backbone(inputs)
        return self.classify(features.detach() if self.stray_detach else features)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(self.dropout(self.relu(self.hidden(features))))


class BagOfWords(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width, padding_idx=PADDING)
        self.embedding.weight.data *= 0.1

    def forward(self, tokens: Tensor) -> Tensor:
        # A plain mean leaves the embeddings gradients too small for SGD.
        return self.embedding(tokens).sum(1) / (tokens != PADDING).sum(1, keepdim=True).clamp(min=1).sqrt()


def _layers(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def image_mlp(classes: int, dropout: float) -> Network:
    backbone = _layers(flatten=nn.Flatten(), dense=nn.Linear(28 * 28, 128), relu=nn.ReLU())
    return Network(backbone, 128, 64, classes, dropout)


def image_cnn(classes: int, dropout: float) -> Network:
    backbone = _layers(
        conv1=nn.Conv2d(1, 16, 3, stride=2, padding=1, bias=False),
        norm1=nn.BatchNorm2d(16),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(16, 32, 3, stride=2, bias=False),
        norm2=nn.BatchNorm2d(32),
        relu2=nn.ReLU(),
        pool=nn.AvgPool2d(2),
        flatten=nn.Flatten(),
    )
    return Network(backbone, 32 * 3 * 3, 64, classes, dropout)


def text_network(classes: int, dropout: float) -> Network:
    return Network(BagOfWords(32), 32, 32, classes, dropout)


def audio_cnn(classes: int, dropout: float) -> Network:
    backbone = _layers(
        conv1=nn.Conv1d(BANDS, 48, 3, padding=1),
        relu1=nn.ReLU(),
        conv2=nn.Conv1d(48, 48, 3, stride=2, padding=1),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
    )
    return Network(backbone, 48 * FRAMES // 2, 64, classes, dropout)


def table_mlp(classes: int, dropout: float) -> Network:
    return Network(_layers(dense=nn.Linear(COLUMNS, 96), relu=nn.ReLU()), 96, 64, classes, dropout)


def pretrained_resnet(classes: int, dropout: float) -> nn.Module:
    """Its head is `fc`."""
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=classes, drop_rate=dropout)
