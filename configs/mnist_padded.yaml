# The deeper CNN, on digits centred in 56 x 56 pixels.
seed_everything: 0
model:
  convolutions: [128, 128, 128]
  image: [1, 56]
data:
  placement: padded
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        layers: [input, auto]
