"""The kinds of model that can be profiled. A task says what a model's predictions, groups, saliency and score are.

Each built-in task has a package of its own, with three main files:

- `task.py`: the small public class that users pass as `task=`.
- `reading.py`: finds the predictions and the labels in a `Trial`, one traced batch.
- `bound.py`: its `BoundTask`, which turns each batch into examples, activations and scores.

`binding.py` runs the trials and picks the task. The other files here are shared by several tasks.
"""
