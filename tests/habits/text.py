"""Habits of text classifiers, whose padding must stay out of the means."""

import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from tests.habits.common import CLASSES, WORDS, Habit, Supervised, labels, mean_of_tokens, sentences


def encode(texts):
    ids = pad_sequence(list(texts), batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def tiny(kind):
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 20}
    config = transformers.AutoConfig.for_model(kind, vocab_size=WORDS, num_labels=CLASSES, pad_token_id=0, **sizes)
    return transformers.AutoModelForSequenceClassification.from_config(config)


def token_rows(split):
    return list(zip(sentences(split), labels(split), strict=True))


class Glue(Habit):
    """The model computes the loss, from a BatchEncoding that holds the labels."""

    layer = "model.bert.encoder.layer.0"
    rows = staticmethod(token_rows)

    @staticmethod
    def collate(rows):
        texts, y = zip(*rows, strict=True)
        return transformers.BatchEncoding(encode(texts) | {"labels": torch.stack(y)})

    @staticmethod
    def unit_means(output, batch):
        return mean_of_tokens(output, batch["attention_mask"].sum(1))

    def __init__(self, kind="bert"):
        super().__init__()
        self.model = tiny(kind)

    def forward(self, **inputs):
        return self.model(**inputs)

    def training_step(self, batch, batch_idx):
        return self(**batch).loss

    def validation_step(self, batch, batch_idx):
        loss, logits = self(**batch)[:2]
        self.report(loss, logits.argmax(1), batch["labels"])


class DecoderThatPopsItsLabels(Glue):
    layer = "model.model.layers.0"

    def __init__(self):
        super().__init__("llama")

    def validation_step(self, batch, batch_idx):
        y = batch.pop("labels")
        logits = self(**batch).logits
        self.report(nn.functional.cross_entropy(logits, y), logits.argmax(1), y)


class TokenisesInTheStep(Supervised):
    """The batch holds strings, so the mask exists only inside the step."""

    layer = "net.bert.encoder.layer.1"

    @staticmethod
    def rows(split):
        return [{"text": " ".join(f"w{n}" for n in ids.tolist()), "label": y} for ids, y in token_rows(split)]

    @staticmethod
    def unit_means(output, batch):
        return mean_of_tokens(output, [len(text.split()) for text in batch["text"]])

    def __init__(self):
        super().__init__(tiny("bert"))
        self.vocabulary = {f"w{n}": n for n in range(WORDS)}

    def forward(self, input_ids, attention_mask):
        return self.net(input_ids, attention_mask=attention_mask).logits

    def scores(self, batch):
        texts = [torch.tensor([self.vocabulary[word] for word in text.split()]) for text in batch["text"]]
        return self(**encode(texts)), batch["label"]


class PaddedText(Supervised):
    rows = staticmethod(token_rows)

    @staticmethod
    def collate(rows):
        texts, y = zip(*rows, strict=True)
        return pad_sequence(list(texts), batch_first=True), torch.stack(y)

    @staticmethod
    def unit_means(output, batch):
        return mean_of_tokens(output, (batch[0] > 0).sum(1))


class ConvolutionOverWords(PaddedText):
    """Only the embedding's padding_idx tells the padding."""

    layer = "net.1"

    @staticmethod
    def unit_means(output, batch):
        return PaddedText.unit_means(output.transpose(1, 2), batch)

    def __init__(self):
        super().__init__(nn.Sequential(nn.Conv1d(10, 6, 3, padding=1), nn.ReLU()))
        self.embedding, self.head = nn.Embedding(WORDS, 10, padding_idx=0), nn.Linear(6, CLASSES)

    def forward(self, ids):
        return self.head(self.net(self.embedding(ids).transpose(1, 2)).amax(2))


class PackedLstm(PaddedText):
    layer = "net"

    @staticmethod
    def unit_means(output, batch):
        return mean_of_tokens(*pad_packed_sequence(output, batch_first=True))

    def __init__(self):
        super().__init__(nn.LSTM(10, 6, batch_first=True))
        self.embedding, self.head = nn.Embedding(WORDS, 10), nn.Linear(6, CLASSES)

    def forward(self, ids, lengths):
        packed = pack_padded_sequence(self.embedding(ids), lengths, batch_first=True, enforce_sorted=False)
        return self.head(self.net(packed)[1][0][-1])

    def scores(self, batch):
        ids, y = batch
        return self(ids, (ids > 0).sum(1)), y


class TimeFirstEncoder(PaddedText):
    """torch's own encoder in its default order, with a key padding mask."""

    layer = "net.layers.0"

    @staticmethod
    def unit_means(output, batch):
        return PaddedText.unit_means(output.transpose(0, 1), batch)

    def __init__(self):
        super().__init__(nn.TransformerEncoder(nn.TransformerEncoderLayer(10, 2, 20), 2, enable_nested_tensor=False))
        self.embedding, self.head = nn.Embedding(WORDS, 10), nn.Linear(10, CLASSES)

    def forward(self, ids):
        return self.head(self.net(self.embedding(ids.T), src_key_padding_mask=ids == 0)[0])
