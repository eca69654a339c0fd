"""The arguments of the callback and of `Monitor`, checked as far as they can be without a model."""

import re
from dataclasses import dataclass
from typing import Any

from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_count, check_flag
from lightning_neurogram.layouts.methods import LayoutMethod, check_layout
from lightning_neurogram.monitor.schedule import ADAPTIVE
from lightning_neurogram.options import Options, Views
from lightning_neurogram.tasks.binding import check_task


@dataclass(frozen=True)
class Settings:
    """`Neurogram` documents each argument. `request` holds those that `compute_profiles` takes as well."""

    request: Request
    data: Any
    task: Any
    layout: LayoutMethod
    views: Views
    every_n_epochs: int | None
    every_n_steps: int | str | None
    name: str | None
    strict: bool

    @property
    def has_default_schedule(self) -> bool:
        return self.every_n_epochs is None and self.every_n_steps is None

    @classmethod
    def of(
        cls,
        data: Any = None,
        layers: Any = None,
        groups: Any = "label",
        examples_per_group: Any = "auto",
        layout: LayoutMethod = "disc",
        task: Any = None,
        class_names: list[str] | None = None,
        *,
        align: bool | str = True,
        mask: bool = False,
        every_n_epochs: int | None = None,
        every_n_steps: int | str | None = None,
        options: Options | None = None,
        views: Views | None = None,
        name: str | None = None,
        strict: bool = False,
    ) -> "Settings":
        check_layout(layout)
        check_task(task)
        check_flag("strict", strict)
        if every_n_epochs is not None:
            check_count("every_n_epochs", every_n_epochs)
        if every_n_steps not in (None, ADAPTIVE):
            check_count(f"every_n_steps, unless it is {ADAPTIVE!r},", every_n_steps)
        if name is not None and not re.fullmatch(r"[\w-]{1,64}", name):
            raise NeurogramError(f"name becomes a folder's name: use letters, digits, '_' and '-', not {name!r}.")
        if not isinstance(views, Views | None):
            raise NeurogramError(f"views must be a Views(...), not {views!r}.")
        request = Request(
            layers, groups, examples_per_group, align, mask, class_names, options or Options(), add_confidence=True
        )
        return cls(request, data, task, layout, views or Views(), every_n_epochs, every_n_steps, name, strict)
