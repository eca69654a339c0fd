# The deeper CNN, on digits at a random place in 56 x 56 pixels. Alignment brings them together again.
seed_everything: 0
model:
  convolutions: [128, 128, 128]
  image: [1, 56]
data:
  placement: shifted
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        layers: [input, auto]
        options:
          smoothing: 21  # About a digit's size, so that the peak is the digit's middle and not one of its strokes.
