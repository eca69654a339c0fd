"""Prints the megabytes that a validation with 150,000 tokens takes at its peak, and what the callback adds to that."""

import re
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from lightning_neurogram import Neurogram, load_run
from tests.support import make_trainer
from tests.tasks.models import Gpt


def peak():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    tokens = torch.randint(150_000, (8, 160))
    model, loader = Gpt(150_000), DataLoader([{"input_ids": x, "attention_mask": x * 0 + 1} for x in tokens], 4)
    peaks = [peak()]
    for callbacks in ([], [Neurogram(strict=True)]):
        make_trainer(*callbacks, logger=False).validate(model, loader, verbose=False)
        peaks.append(peak())
    assert len(load_run(".")[0].groups) == 60
    print(peaks[1] - peaks[0], peaks[2] - peaks[1])
