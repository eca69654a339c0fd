import tarfile
from pathlib import Path

import pytest

from lightning_neurogram import NeurogramError
from recipes.speech import corpora


def test_arctic_arrives_with_its_labels_or_not_at_all(tmp_path, monkeypatch):
    assert corpora.ARCTIC_URL.format("slt").endswith("cmu_us_slt_arctic-0.95-release.tar.bz2")
    for name, text in {"wav/a.wav": "", "lab/a.lab": "#\n0.5 125 pau\n"}.items():
        (path := Path("cmu_us_slt_arctic", name)).parent.mkdir(parents=True)
        path.write_text(text)
    with tarfile.open("slt.tar.bz2", "w:bz2") as archive:
        archive.add("cmu_us_slt_arctic")
    Path("bdl.tar.bz2").write_bytes(Path("slt.tar.bz2").read_bytes()[:60])
    monkeypatch.setattr(corpora, "ARCTIC_URL", tmp_path.as_uri() + "/{}.tar.bz2")
    corpora.download_arctic(Path("data"), "slt")
    with pytest.raises(NeurogramError, match="could not download"):
        corpora.download_arctic(Path("data"), "bdl")
    assert [(one.speaker, one.phones) for one in corpora.arctic(Path("data"))] == [("slt", ((0.5, "pau"),))]
    assert [path.name for path in Path("data").iterdir()] == ["cmu_us_slt_arctic"]
