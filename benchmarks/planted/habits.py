"""Ways of training that are not faults."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Habit:
    """`imbalance` is the ratio of the commonest class to the rarest, in training and held-out data alike."""

    sgd: bool = False
    rate_factor: float = 1.0
    dropout: float = 0.0
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    warm_up_and_cosine: bool = False
    augments_in_dataset: bool = False
    augments_in_step: bool = False
    mixup: bool = False
    imbalance: float = 1.0
    weighs_classes: bool = False
    frozen_backbone: bool = False
    epochs: int | None = None
    shuffles_validation: bool = False
    batch_factor: float = 1.0
    clips_gradients: bool = False
    accumulated_batches: int = 1


HABITS = {
    "plain": Habit(),
    "sgd": Habit(sgd=True),
    "dropout": Habit(dropout=0.2),
    "heavy_dropout": Habit(dropout=0.5),
    "weight_decay": Habit(weight_decay=0.1),
    "label_smoothing": Habit(label_smoothing=0.1),
    "warm_up_cosine": Habit(warm_up_and_cosine=True, rate_factor=1.5),
    "dataset_augmentation": Habit(augments_in_dataset=True),
    "step_augmentation": Habit(augments_in_step=True),
    "mixup": Habit(mixup=True),
    "imbalance_5": Habit(imbalance=5),
    "imbalance_10": Habit(imbalance=10),
    "weighted_imbalance": Habit(imbalance=7, weighs_classes=True),
    # Without augmentation, the last stages of the ResNet come near to learning its small training set by heart.
    "frozen_backbone": Habit(frozen_backbone=True, augments_in_step=True),
    "one_epoch": Habit(epochs=1),
    "two_epochs": Habit(epochs=2),
    "shuffled_validation": Habit(shuffles_validation=True),
    "small_batches": Habit(batch_factor=0.375, rate_factor=0.5),
    "large_batches": Habit(batch_factor=3, rate_factor=1.5),
    "clipping_accumulation": Habit(clips_gradients=True, accumulated_batches=2),
    "sgd_cosine_augmentation": Habit(sgd=True, weight_decay=1e-4, warm_up_and_cosine=True, augments_in_dataset=True),
    "all_regularisers": Habit(dropout=0.1, weight_decay=0.05, label_smoothing=0.1, augments_in_step=True, mixup=True),
}
