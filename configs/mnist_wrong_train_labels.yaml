# The thesis's second label error (its section 7.3.3): 90% of the training zeros are labelled as ones.
seed_everything: 0
model:
  dense: [128]
data:
  relabel: {split: train, source: 0, target: 1, share: 0.9}
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: [label, label_outcome, confusion]
        options:
          example_inputs: true
