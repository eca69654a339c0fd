from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy

from tests.devices.posing import DEVICE, PosingDevice


class PosingAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


@pytest.fixture
def posing(monkeypatch):
    """A posing device with Apple's rules. Its generator is a counter, and `states_set` lists each time that is set."""
    generator, states_set = [0], []

    def set_state(state, device=None):
        generator[0] = int(state)
        states_set.append(generator[0])

    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device=None: torch.tensor(generator))
    monkeypatch.setattr(torch.mps, "set_rng_state", set_state)
    monkeypatch.setattr(torch.mps, "manual_seed", set_state)
    with PosingDevice(is_apples=True) as mode:
        settings = lambda: {"accelerator": "auto", "strategy": SingleDeviceStrategy(DEVICE, PosingAccelerator())}  # noqa: E731
        yield SimpleNamespace(device=DEVICE, settings=settings, mode=mode, generator=generator, states_set=states_set)


@pytest.fixture(params=["posing", "real_gpu"])
def gpu(request, monkeypatch):
    if request.param == "posing":
        return request.getfixturevalue("posing")
    kind = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    if kind is None:
        pytest.skip("needs a CUDA or Apple GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return SimpleNamespace(device=torch.device(kind), settings=lambda: {"accelerator": kind, "devices": 1})
