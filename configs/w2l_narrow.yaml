# A narrow, shorter W2L that learns letters on two cores.
seed_everything: 0
model:
  class_path: recipes.speech.models.Wav2Letter
  init_args:
    convolutions: [[128, 16], [128, 7], [128, 7], [128, 7], [128, 7], [128, 7], [256, 1]]
    dropout: 0.1
    masking: false
    learning_rate: 0.002
data:
  targets: letters
  batch_size: 8
  leave_out: [arctic_a0438, arctic_a0439, arctic_b0311, arctic_b0391]  # Their transcripts have digits.
trainer:
  max_epochs: 30
  gradient_clip_val: 1
  log_every_n_steps: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: predicted
        options:
          example_inputs: true
