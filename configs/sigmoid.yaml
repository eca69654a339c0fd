# Sim's model: seven sigmoid layers of 2,048 on 11 spliced frames. It wants a GPU.
seed_everything: 0
model:
  class_path: recipes.speech.models.FrameClassifier
  init_args:
    hidden: [2048, 2048, 2048, 2048, 2048, 2048, 2048]
    learning_rate: 0.0003
data:
  targets: frames
  bands: 40
  batch_size: 2
trainer:
  max_epochs: 20
  log_every_n_steps: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: label
        task:
          class_path: lightning_neurogram.Frames
          init_args:
            blank: null
