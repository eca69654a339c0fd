# The thesis's CNN on Fashion-MNIST.
seed_everything: 0
model:
  convolutions: [128, 128]
data:
  corpus: fashion
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
