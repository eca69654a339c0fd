# The thesis's confidence over training (its section 8.3), with its layout, and its rule for overconfidence.
seed_everything: 0
model:
  dense: [128]
data:
  corpus: mnist
trainer:
  max_epochs: 1
  callbacks:
    - class_path: lightning_neurogram.Neurogram
      init_args:
        groups: predicted
        examples_per_group: null
        layout: umap_pso
        options:
          max_examples: 10000
        views:
          layout_from: confidence
          overconfidence: centre
