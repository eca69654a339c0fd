"""Hugging Face's `Conv1D`, as in GPT-2, is a `Linear` with its weight transposed. It is pruned as one."""

from torch import nn

from lightning_neurogram.integrations.torch_internals import plain_path


def is_transposed(module: nn.Module) -> bool:
    return (type(module).__name__, type(module).__module__) == ("Conv1D", "transformers.pytorch_utils")


def as_linear(model: nn.Module) -> nn.Module:
    """In place."""
    for path, module in list(model.named_modules()):
        if is_transposed(module):
            weight = module.get_parameter("weight")
            model.set_submodule(path, _with_weights(nn.Linear(len(weight), weight.shape[1], device="meta"), module))
    return model


def as_in(original: nn.Module, model: nn.Module) -> nn.Module:
    """Undoes `as_linear`, in place."""
    for path, module in original.named_modules():
        if is_transposed(module):
            linear, twin = model.get_submodule(plain_path(path)), object.__new__(type(module))
            nn.Module.__init__(twin)
            vars(twin).update(nf=linear.out_features, nx=linear.in_features)
            model.set_submodule(plain_path(path), _with_weights(twin, linear))
    return model


def _with_weights(module: nn.Module, source: nn.Module) -> nn.Module:
    weight = source.get_parameter("weight")
    module.weight, module.bias = nn.Parameter(weight.detach().T.contiguous(), weight.requires_grad), source.bias
    return module
