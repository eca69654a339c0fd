# W2P shallow's five layers, frozen, under a new top. Pass its log folder as --model.pretrained.
seed_everything: 0
model:
  class_path: recipes.speech.models.Wav2Letter
  init_args:
    convolutions: [[256, 48], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7],
                   [2048, 32], [2048, 1]]
    freeze: pretrained
    learning_rate: 0.003
    reference_fan_in: 128
    blank_prior: 0.75
data:
  targets: letters
  leave_out: [arctic_a0438, arctic_a0439, arctic_b0311, arctic_b0391]  # Their transcripts have digits.
trainer:
  max_epochs: 100
  gradient_clip_val: 1
  log_every_n_steps: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: predicted
        options:
          example_inputs: true
