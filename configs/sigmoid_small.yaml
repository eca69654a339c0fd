# Sim's model, small enough for two cores.
seed_everything: 0
model:
  class_path: recipes.speech.models.FrameClassifier
  init_args:
    hidden: [512, 512, 512, 512]
data:
  targets: frames
  bands: 40
  batch_size: 2
trainer:
  max_epochs: 6
  log_every_n_steps: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: label
        task:
          class_path: lightning_neurogram.Frames
          init_args:
            blank: null
