"""Lists the utterances of CMU ARCTIC, LibriSpeech and TIMIT, in their public layouts."""

import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.hub import download_url_to_file

from lightning_neurogram import NeurogramError

ARCTIC_URL = "http://festvox.org/cmu_arctic/cmu_arctic/packed/cmu_us_{}_arctic-0.95-release.tar.bz2"
_AUDIO = (".wav", ".flac")
_TIMIT_RATE = 16000


@dataclass(frozen=True)
class Utterance:
    """What a corpus lacks is None. `phones` holds each phone's end in seconds, and its name."""

    name: str
    speaker: str
    audio: Path | None
    text: str | None
    phones: tuple[tuple[float, str], ...] | None = None
    held_out: bool | None = None


def arctic(root: Path) -> Iterator[Utterance]:
    for folder in [root, *sorted(root.glob("cmu_us_*")), *sorted(root.glob("ARCTIC/cmu_us_*"))]:
        if not (folder / "wav").is_dir():
            continue
        prompts = folder / "etc/txt.done.data"
        texts = dict(_parsed(prompts, r'\(\s*(\S+)\s+"(.*)"\s*\)')) if prompts.exists() else {}
        audio, speaker = (
            _audio_in(folder / "wav"),
            folder.resolve().name.removeprefix("cmu_us_").removesuffix("_arctic"),
        )
        for name in sorted(texts.keys() | audio.keys()):
            labels, phones = folder / "lab" / f"{name}.lab", None
            if labels.exists():
                phones = tuple((float(end), phone) for end, phone in _parsed(labels, r"(\d+\.?\d*)\s+\S+\s+(\S+)", "#"))
            yield Utterance(name, speaker, audio.get(name), texts.get(name), phones)


def librispeech(root: Path) -> Iterator[Utterance]:
    chapters = {
        path.parent for path in root.rglob("*-*") if re.fullmatch(r"\d+-\d+(\.trans\.txt|-\d+\.\w+)", path.name)
    }
    has_own_split = any(_is_librispeech_held_out(chapter) for chapter in chapters)
    for chapter in sorted(chapters):
        texts = dict(line for path in chapter.glob("*.trans.txt") for line in _parsed(path, r"(\d+-\d+-\d+)\s*(.*)"))
        audio, held_out = _audio_in(chapter), _is_librispeech_held_out(chapter) if has_own_split else None
        for name in sorted(texts.keys() | audio.keys()):
            yield Utterance(name, name.partition("-")[0], audio.get(name), texts.get(name), held_out=held_out)


def timit(root: Path) -> Iterator[Utterance]:
    """Without the two sentences that every speaker reads."""
    sentences: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in sorted(root.rglob("*.*")):
        if match := re.fullmatch(r"(s[ix]\d+)\.(wav|phn|txt)", path.name.lower()):
            sentences.setdefault((path.parent, match[1]), {})[match[2]] = path
    for (folder, sentence), files in sentences.items():
        text = " ".join(text for (text,) in _parsed(files["txt"], r"\d+\s+\d+\s+(.*)")) if "txt" in files else None
        phones = None
        if "phn" in files:
            phones = tuple(
                (int(end) / _TIMIT_RATE, phone.lower()) for end, phone in _parsed(files["phn"], r"\d+\s+(\d+)\s+(\S+)")
            )
        speaker, held_out = folder.name.lower(), folder.resolve().parent.parent.name.lower() == "test"
        yield Utterance(f"{speaker}_{sentence}", speaker, files.get("wav"), text, phones, held_out)


CORPORA: dict[str, Callable[[Path], Iterator[Utterance]]] = {
    "arctic": arctic,
    "librispeech": librispeech,
    "timit": timit,
}


def download_arctic(root: Path, speaker: str) -> None:
    """The release that has the phone labels; torchaudio's later one is not known to."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as folder:  # So that half a download is never taken for the corpus.
            download_url_to_file(ARCTIC_URL.format(speaker), archive := f"{folder}/archive")
            with tarfile.open(archive) as files:
                files.extractall(folder, filter="data")
            Path(folder, name := f"cmu_us_{speaker}_arctic").rename(root / name)
    except (OSError, EOFError, tarfile.TarError) as error:
        raise NeurogramError(
            f"Found no speaker {speaker!r} in {root}, and could not download one. Unpack cmu_us_{speaker}_arctic "
            "from festvox.org there, or pass the folder that holds it as --data.root."
        ) from error


def _is_librispeech_held_out(chapter: Path) -> bool:
    return chapter.parent.parent.name.startswith(("dev-", "test-"))


def _audio_in(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return {path.stem: path for path in files if path.suffix.lower() in _AUDIO}


def _parsed(path: Path, pattern: str, header_end: str | None = None) -> list[Any]:
    """The pattern's groups for each line that is not blank, after any header."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise NeurogramError(f"{path} is not UTF-8 text: {error}.") from error
    start, parsed = lines.index(header_end) + 1 if header_end in lines else 0, []
    for number, line in enumerate(lines[start:], start + 1):
        if match := re.fullmatch(pattern, line):
            parsed.append(match.groups())
        elif line:
            raise NeurogramError(f"{path}, line {number}, is not in the corpus's format: {line[:80]!r}.")
    return parsed
