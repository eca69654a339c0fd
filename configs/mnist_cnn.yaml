# The thesis's CNN: two convolutions of 128 filters.
seed_everything: 0
model:
  convolutions: [128, 128]
data:
  corpus: mnist
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
