"""A trained recipe, back from its log folder."""

from pathlib import Path

from recipes.command import data_settings, newest_checkpoint
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier


def load_trained(log_dir: Path) -> tuple[Classifier, MNISTData]:
    """The model, and the data that it was trained on without any injected error."""
    model = Classifier.load_from_checkpoint(newest_checkpoint(log_dir), map_location="cpu")
    data = MNISTData(**data_settings(log_dir))
    data.relabel = None
    data.prepare_data()
    data.setup("test")
    return model.eval(), data
