from pathlib import Path

from pytorch_lightning.loggers import TensorBoardLogger

from lightning_neurogram import Neurogram
from lightning_neurogram.dashboard.catalogue import Catalogue
from tests.support import Lit, fit, mlp


def test_links_out_of_the_log_folder_are_not_followed():
    for folder in ("inside", "outside"):
        fit(Neurogram(every_n_epochs=1), Lit(mlp()), logger=TensorBoardLogger(folder, name=""))
    Path("inside/link").symlink_to("../outside")
    Path("inside/loop").symlink_to(".")
    assert list(Catalogue("inside", None).runs()) == ["version_0/fit"]


def test_a_remote_folder(tmp_path):
    fit(Neurogram(every_n_epochs=1), Lit(mlp()), logger=TensorBoardLogger(f"memory://{tmp_path.name}", name=""))
    assert list(Catalogue(None, f"far:memory://{tmp_path.name}").runs()) == ["far/version_0/fit"]
