# W2L: the full Wav2Letter, on letters. Its 100 epochs are meant for a GPU; it begins to spell after five.
seed_everything: 0
model:
  class_path: recipes.speech.models.Wav2Letter
  init_args:
    convolutions: [[256, 48], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7], [256, 7],
                   [2048, 32], [2048, 1]]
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
    # Aligned, masked windows cost several backward passes, so they are taken at the start and at the end only.
    - class_path: lightning_neurogram.Neurogram
      init_args:
        name: windows
        layers: [input, auto]
        groups: predicted
        examples_per_group: 50
        mask: true
        views:
          pruning: false
        every_n_epochs: 100000
        options:
          smoothing: 9
        task:
          class_path: lightning_neurogram.Frames
          init_args:
            windows: true
            utterances: 32
