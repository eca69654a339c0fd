"""See what goes on inside a network while it trains: EEG-like maps of each layer for each class, and what is wrong.

Add the callback to a Trainer that has validation data:

    from lightning_neurogram import Neurogram

    Trainer(callbacks=[Neurogram()]).fit(model, train_loader, validation_loader)

Then run `tensorboard --logdir lightning_logs` and open the Neurogram tab. Problems also go to the log as they appear.
To try it without a model of your own, run `neurogram demo`. The examples in `help()` use its model and runs:

    >>> from lightning_neurogram import demo
    >>> demo.stored_run("shortcut").findings[0].kind
    'shortcut'

Each of these names has its own `help()`, with an example:

    Neurogram           The callback. `Options` and `Views` hold its rarer settings.
    Monitor             The same for a training loop in plain PyTorch or Fabric.
    load_run            Opens what either of them stored: findings, a table of examples, and figures.
    compute_profiles    Takes one snapshot of any `nn.Module`, without training.
    explain             Finds the inputs that a region of a map responds to.
    prune               Makes a smaller model. `measure_pruning` tells what that costs in accuracy.

Words used throughout:

    unit        A neuron of a dense layer, or a channel of a convolution.
    group       A set of held-out examples; by default, those of one class.
    grouping    A way to split the examples into groups, such as by "label" or by "predicted" class.
    profile     A unit's mean activation for each group, minus its mean over the groups.
    layout      A position in 2-D for each unit of a layer, near units with similar profiles.
    map         A layout coloured by one group's profiles: red above the average, blue below.
    snapshot    The profiles of all chosen layers at one training step.
    run         The stored snapshots of one fit, validation or test.
    finding     A problem or a note about the model or its data, such as a frozen layer or wrong labels.
"""

from importlib.metadata import version

import lazy_loader

__version__ = version("lightning-neurogram")

# `__init__.pyi` lists the public names. Each is imported on first use, so that TensorBoard and the command line do not
# wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
