# The thesis's first label error (its section 7.3.2): 90% of the held-out T-shirts are labelled as trousers.
seed_everything: 0
model:
  convolutions: [128, 128]
data:
  corpus: fashion
  relabel: {split: test, source: 0, target: 1, share: 0.9}
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: [label, label_outcome, confusion]
        options:
          example_inputs: true
