"""python -m recipes.mnist fit --config configs/mnist_mlp.yaml"""

from recipes.command import train
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier

if __name__ == "__main__":
    train(Classifier, MNISTData)
