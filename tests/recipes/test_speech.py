import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from lightning_neurogram import NeurogramError, load_run
from recipes.speech.data import SpeechData
from recipes.speech.dataset import spelled
from recipes.speech.features import Features
from recipes.speech.models import load_model
from tests.recipes.test_vision import CONFIGS, SHORT
from tests.support import events

SPEAKER = Path("arctic/cmu_us_slt_arctic")


def tone(seconds=1.0, rate=16000, hz=1000):
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * hz * time) * (time > seconds / 2) + 0.01 * np.sin(2 * np.pi * 200 * time)


@pytest.fixture
def arctic():
    for folder in ("wav", "lab", "etc"):
        (SPEAKER / folder).mkdir(parents=True)
    names = [f"arctic_a000{number}" for number in range(1, 6)]
    (SPEAKER / "etc/txt.done.data").write_text("".join(f'( {name} "Don\'t go, well-known Tom." )\n' for name in names))
    for name in names:
        soundfile.write(SPEAKER / f"wav/{name}.wav", tone(), 16000)
        (SPEAKER / f"lab/{name}.lab").write_text("#\n0.1 125 pau\n0.2 125 pau\n0.5 125 s\n0.9 125 aa\n")


def splits(root="arctic", **settings):
    return SpeechData(root, cache="cache", **settings).splits


def test_arctic_in_letters_phones_and_frames(arctic):
    train, held_out = splits()
    assert (len(train), len(held_out)) == (4, 1)
    assert "".join(train.classes[number] for number in train[0]["targets"]) == "don't_go_well_known_tom"
    phones = splits(targets="phones")[0]
    assert [phones.classes[number] for number in phones[0]["targets"]] == ["pau", "s", "aa"]
    frames = splits(targets="frames")[0][0]
    assert frames["features"].shape == (128, 126)
    assert frames["targets"][[0, 24, 25, 62, 63, 112, 113]].tolist() == [1, 1, 2, 2, 0, 0, -1]


def test_text_files_as_windows_saves_them(arctic):
    expected = splits(targets="phones")[0].items
    for path in [*SPEAKER.glob("lab/*"), SPEAKER / "etc/txt.done.data"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert splits(targets="phones")[0].items == expected


def test_other_rates_stereo_and_flac_give_the_same_features():
    features = Features(40, Path("cache"))
    soundfile.write("plain.wav", tone(), 16000, "FLOAT")
    soundfile.write("other.flac", np.c_[1.5 * tone(rate=44100), 0.5 * tone(rate=44100)], 44100, "PCM_24")
    plain, other = (np.load(features.cached(Path(name))).astype(float) for name in ("plain.wav", "other.flac"))
    band = plain[:, 100].argmax()
    assert features.band_hz[band] == pytest.approx(1000, abs=120)
    np.testing.assert_allclose(other[:20, 3:-3], plain[:20, 3:-3], atol=0.1)


def test_the_cache_is_used_until_the_audio_changes():
    soundfile.write("sound.wav", tone(), 16000)
    cached = Features(40, Path("cache")).cached(Path("sound.wav"))
    made = cached.stat().st_mtime_ns
    assert Features(40, Path("cache")).cached(Path("sound.wav")).stat().st_mtime_ns == made
    soundfile.write("sound.wav", tone(2), 16000)
    assert np.load(Features(40, Path("cache")).cached(Path("sound.wav"))).shape == (40, 251)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-500])


def rewrite(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("wav/arctic_a0002.wav", cut_short, r"a0002\.wav is cut short"),
        ("wav/arctic_a0002.wav", lambda path: path.write_text("<html>"), r"a0002\.wav is damaged"),
        ("wav/arctic_a0002.wav", Path.unlink, "a0002.*no audio file"),
        ("etc/txt.done.data", rewrite("arctic_a0001", "arctic_a0009"), "a0001.*no transcript"),
        ("etc/txt.done.data", rewrite("Tom", "2 Toms"), "a0001.*'2', outside the alphabet"),
        ("etc/txt.done.data", rewrite('" )', ""), r"txt\.done\.data, line 1"),
        ("lab/arctic_a0003.lab", rewrite("0.9", "1.9"), "a0003.*past the end"),
    ],
)
def test_what_is_wrong_is_named(arctic, file, damage, message):
    damage(SPEAKER / file)
    with pytest.raises(NeurogramError, match=message):
        splits()


def test_labels_are_needed_for_phones_only_and_utterances_can_be_left_out(arctic):
    (SPEAKER / "lab/arctic_a0001.lab").unlink()
    assert (splits()[0][0]["phones"] == -1).all()
    with pytest.raises(NeurogramError, match=r"leave_out:\n  arctic_a0001 .*no phone labels"):
        splits(targets="phones")
    assert len(splits(targets="phones", leave_out=["arctic_a0001"])[0]) == 3
    with pytest.raises(NeurogramError, match="only the speakers slt"):
        splits(speakers=["bdl"])
    assert spelled("It\u2019s \u201cso\u201d") == list("it's_so")


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit_in_nist_sphere(case):
    for stem in ("train/dr1/fcjf0/sa1", "train/dr1/fcjf0/si648", "train/dr2/mabc0/sx3", "test/dr1/mdab0/sx49"):
        path = Path("timit", case(stem))
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path.with_suffix(case(".wav")), tone(), 16000, format="NIST")
        path.with_suffix(case(".phn")).write_text("0 3000 h#\n3000 9000 sh\n9000 15800 ix\n")
        path.with_suffix(case(".txt")).write_text("0 15800 She had.\n")
    train, held_out = splits("timit", corpus="timit", targets="phones")
    assert [item.utterance.name for item in (*train.items, *held_out.items)] == [
        "fcjf0_si648",
        "mabc0_sx3",
        "mdab0_sx49",
    ]
    assert (len(held_out), train.items[0].transcript) == (1, ["h#", "sh", "ix"])


def test_the_real_librispeech_and_a_speaker_without_labels(corpora):
    train, held_out = splits(corpora / "LibriSpeech", corpus="librispeech")
    assert (len(train), len(held_out)) == (52, 13)
    assert "".join(train.items[0].transcript) == "northanger_abbey"
    assert sum(map(len, splits(corpora / "arctic", speakers=["bdl"]))) == 150


def test_batches_are_of_like_length_and_cover_each_utterance_once(corpora):
    loader = SpeechData(corpora / "arctic", speakers=["bdl"], cache="cache", batch_size=8).train_dataloader()
    assert sorted(index for batch in loader.batch_sampler for index in batch) == list(range(120))
    filled = np.mean([batch["lengths"].float().mean() / batch["lengths"].max() for batch in loader])
    assert filled > 0.9


def link_sentences(corpora, speaker):
    """The first five of the real corpus."""
    for folder in ("wav", "lab"):
        (speaker / folder).mkdir(parents=True)
        for path in sorted((corpora / SPEAKER / folder).iterdir())[:5]:
            (speaker / folder / path.name).symlink_to(path)
    (speaker / "etc").mkdir()
    prompts = (corpora / SPEAKER / "etc/txt.done.data").read_text().splitlines()[:5]
    (speaker / "etc/txt.done.data").write_text("\n".join(prompts))


@pytest.fixture
def train(recipe, corpora):
    link_sentences(corpora, SPEAKER)

    def run(config, *arguments):
        data = ["--data.root=arctic", "--data.cache=cache", f"--trainer.default_root_dir={config}"]
        recipe("w2l", "fit", "--config", CONFIGS / f"{config}.yaml", *data, *SHORT, *arguments)
        return Path(config, "lightning_logs/version_0")

    return run


def few_windows(config):
    """The config's windows, of one frame a group: a full-size model takes a backward pass for every few."""
    has_windows = "name: windows" in (CONFIGS / f"{config}.yaml").read_text()
    return ["--trainer.callbacks.examples_per_group=1"] * has_windows


@pytest.mark.parametrize("config", ["w2l", "w2p", "w2l_narrow", "sigmoid", "sigmoid_small"])
def test_every_config_takes_real_training_steps(train, config):
    log_dir = train(config, "--trainer.log_every_n_steps=1", *few_windows(config))
    losses = [value.simple_value for _, value in events(log_dir)["train_loss"]]
    assert len(set(losses)) == 2
    assert np.isfinite(losses).all()
    assert load_run(log_dir).steps[-1] == 2


def test_transfer_and_the_analyses(train, recipe, capsys, said):
    shallow = train("w2p_shallow", *few_windows("w2p_shallow"))
    assert "layers.conv5.relu 2/96" in said[0]
    assert {"val_phone_error_rate", "val_transcripts/text_summary"} <= set(events(shallow))
    frozen = train("w2l_frozen", f"--model.pretrained={shallow}", "--trainer.callbacks=null")
    tuned = train("w2l_finetuned", f"--model.pretrained={frozen}", "--trainer.callbacks=null")
    first, second, third = (load_model(log_dir).layers for log_dir in (shallow, frozen, tuned))
    torch.testing.assert_close(second.conv5.state_dict(), first.conv5.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(third.conv9.norm.state_dict(), second.conv9.norm.state_dict(), rtol=0, atol=0)
    assert not torch.equal(third.conv1.weights.weight, second.conv1.weights.weight)
    with pytest.raises(SystemExit, match=r"--model\.pretrained"):
        train("w2l_frozen")
    capsys.readouterr()
    recipe("speech_analysis", "clusters", f"--log_dirs=[{shallow},{frozen}]", "--groups=[phone]")
    assert capsys.readouterr().out.count("\n| layers.conv") == 5 + 11
    recipe("speech_analysis", "inputs", f"--log_dir={shallow}", "--groups=phone", "--only=[ih,n]")
    assert Path("figures/masked.png").exists()


def test_the_alignment_command(train, recipe, capsys):
    log_dir = train("sigmoid_small", "--trainer.callbacks=null")
    recipe("speech_analysis", "alignment", f"--log_dir={log_dir}")
    assert re.search(r"aligned: [\d.]+% exact, [\d.]+% within 16 ms", capsys.readouterr().out)
    assert Path("figures/aligned.csv").read_text().startswith("predicted,aa,")
