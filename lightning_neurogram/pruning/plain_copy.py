"""Copies a model so that every prunable layer is a plain `Linear` or convolution, and converts it back afterwards."""

from torch import nn

from lightning_neurogram.capture.model.copying import Copier
from lightning_neurogram.integrations.torch_internals import plain_path
from lightning_neurogram.pruning.attention import PrunedAttention


def copy_of(model: nn.Module) -> nn.Module:
    """A copy without the Trainer and without torch.compile, whose wrappers would go on running the original."""
    copier = Copier(keeps_connections=True)
    for module in model.modules():
        if (trainer := vars(module).get("_trainer")) is not None:
            copier.replace(trainer, None)
    copy = copier.copy(model)
    for module in copy.modules():
        if getattr(module, "_compiler_ctx", None) is not None:
            for method in ("forward", "training_step", "validation_step", "test_step", "predict_step"):
                vars(module).pop(method, None)
            module._compiler_ctx = None
    return copy


def make_plain(model: nn.Module) -> nn.Module:
    """Replaces, in place, each Hugging Face `Conv1D` by a `Linear` and each attention by a `PrunedAttention`."""
    for path, module in list(model.named_modules()):
        if is_transposed(module):
            weight = module.get_parameter("weight")
            model.set_submodule(path, _transposed(module, nn.Linear(len(weight), weight.shape[1], device="meta")))
        elif path and PrunedAttention.can_replace(module):
            model.set_submodule(path, PrunedAttention(module))
    return model


def undo_make_plain(original: nn.Module, model: nn.Module) -> nn.Module:
    """Gives `model` the module types and the training modes of `original`, in place.

    An attention that has lost heads has to remain a `PrunedAttention`.
    """
    for path, module in original.named_modules():
        own = model.get_submodule(path := plain_path(path))
        if is_transposed(module):
            copy = object.__new__(type(module))
            nn.Module.__init__(copy)
            vars(copy).update(nf=own.out_features, nx=own.in_features)
            model.set_submodule(path, _transposed(own, copy))
        elif isinstance(own, PrunedAttention) and isinstance(module, nn.MultiheadAttention):
            model.set_submodule(path, own.written_to(copy_of(module)) if own.num_heads == module.num_heads else own)
    modes = {plain_path(path): module.training for path, module in original.named_modules()}
    for path, module in model.named_modules():
        module.training = modes.setdefault(path, modes.get(path.rpartition(".")[0], False))
        if isinstance(module, nn.TransformerEncoder) and any(
            isinstance(one, PrunedAttention) for one in module.modules()
        ):
            module.use_nested_tensor = False  # That path reads the attention's weights itself.
    return model


def is_transposed(module: nn.Module) -> bool:
    """Hugging Face's `Conv1D`, as in GPT-2, is a `Linear` with its weight transposed."""
    return (type(module).__name__, type(module).__module__) == ("Conv1D", "transformers.pytorch_utils")


def _transposed(source: nn.Module, module: nn.Module) -> nn.Module:
    """Gives `module` the transposed weight and the bias of `source`."""
    weight = source.get_parameter("weight")
    module.weight, module.bias = nn.Parameter(weight.detach().T.contiguous(), weight.requires_grad), source.bias
    return module
