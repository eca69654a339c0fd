"""Log-mel spectrograms, cached on disk."""

import hashlib
import os
import re
from pathlib import Path

import numpy as np
import soundfile
import torch
from torchaudio import functional, transforms

from lightning_neurogram import NeurogramError

RATE, WINDOW, HOP = 16000, 512, 128
STEP_MS = 1000 * HOP / RATE


def read_audio(path: Path) -> torch.Tensor:
    """Mono, at 16 kHz."""
    try:
        with soundfile.SoundFile(path) as file:
            samples, rate, notes = file.read(dtype="float32", always_2d=True), file.samplerate, file.extra_info
            promised = file.frames
    except soundfile.SoundFileError as error:
        raise NeurogramError(f"{path} is damaged, or not audio ({error})") from error
    # libsndfile reads a WAV that was cut short as far as it goes, and only notes it. Streamed ones claim 2 GB or more.
    sizes = re.search(r"data : (\d+) \(should be (\d+)\)", notes)
    if len(samples) < promised or (sizes and int(sizes[2]) < int(sizes[1]) < 2**31 - 2**16):
        raise NeurogramError(f"{path} is cut short")
    if len(samples) * RATE < WINDOW * rate or not np.isfinite(samples).all():
        raise NeurogramError(f"{path} holds next to no sound, or values that are not numbers")
    return functional.resample(torch.from_numpy(samples.mean(1)), rate, RATE)


class Features:
    """Log power, less each band's mean over the utterance, so that the zeros which pad a batch are an average sound."""

    def __init__(self, bands: int, cache: Path) -> None:
        self.bands, self.cache = bands, cache
        self._mel = transforms.MelSpectrogram(
            RATE, WINDOW, hop_length=HOP, n_mels=bands, norm="slaney", mel_scale="slaney"
        )

    @property
    def band_hz(self) -> list[float]:
        filters = self._mel.mel_scale.fb
        return (torch.linspace(0, RATE / 2, len(filters)) @ filters / filters.sum(0)).tolist()

    def cached(self, audio: Path) -> Path:
        """A file of [bands, steps], made if the audio is new or has changed."""
        status = audio.stat()
        key = repr((str(audio.resolve()), status.st_size, status.st_mtime_ns, self.bands, RATE, WINDOW, HOP))
        path = self.cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
        if not path.exists():
            power = (self._mel(read_audio(audio)) + 1e-8).log()
            self.cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, (power - power.mean(1, keepdim=True)).numpy().astype(np.float16))
            partial.replace(path)
        return path
