# The thesis's MLP: 784, 128, 10.
seed_everything: 0
model:
  dense: [128]
data:
  corpus: mnist
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
