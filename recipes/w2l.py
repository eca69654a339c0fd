"""python -m recipes.w2l fit --config configs/w2p_shallow.yaml"""

from recipes.command import train
from recipes.speech.data import SpeechData
from recipes.speech.models import AcousticModel

if __name__ == "__main__":
    train(AcousticModel, SpeechData, subclass_mode_model=True)
