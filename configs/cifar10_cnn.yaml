# The deeper CNN on CIFAR-10.
seed_everything: 0
model:
  convolutions: [128, 128, 128]
  image: [3, 32]
  dropout: 0.2
data:
  batch_size: 32
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        layers: [input, auto]
