"""Training programs that use only the public surface of lightning_neurogram."""

from importlib.util import find_spec

for _module in ("jsonargparse", "soundfile", "torchaudio", "torchvision"):
    if find_spec(_module) is None:
        raise SystemExit(f'The recipes need {_module}. Install it from the clone with: pip install ".[recipes]"')
