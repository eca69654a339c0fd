"""Turns token numbers into text, with a tokenizer or a vocabulary that one of the user's objects has."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from lightning_neurogram.capture.data.datasets import listed_attribute
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.runner import Runner

_VOCABULARIES = ("itos", "idx2word", "idx_to_token", "id2token", "vocab", "vocabulary")


def token_namer(decode: Callable[[list[int]], str]) -> Callable[[int], str]:
    """A function that gives a token's text, quoted if it is blank or unprintable; or else the token's number."""
    return lambda number: _visible(decode([number]) or str(number))


def text_decoder(tokenizer: Any, runner: Runner, sample: Sample, dataset: Any) -> Callable[[list[int]], str]:
    """A function from tokens to their text. Without any tokenizer or vocabulary, it writes their numbers."""
    collate = sample.source and sample.source.loader.collate_fn
    owners = [runner.model, *runner.harness.companions(), dataset, collate]
    tokenizers = [tokenizer, *(listed_attribute(owner, "tokenizer") for owner in owners)]
    if found := next((one for one in tokenizers if hasattr(one, "decode")), None):
        return partial(found.decode)
    vocabularies = (_by_number(listed_attribute(owner, name)) for owner in owners for name in _VOCABULARIES)
    names = next(filter(None, vocabularies), {})
    if not names and (found := _cached_tokenizer(runner)) is not None:
        return partial(found.decode)
    between = "" if " " in names.values() else " "  # A vocabulary with a space is one of characters.
    return lambda numbers: between.join(names.get(number, str(number)) for number in numbers)


def _by_number(vocabulary: Any) -> dict[int, str]:
    """From a list of tokens, or a dict in either direction. Anything else gives an empty dict."""
    if isinstance(vocabulary, Mapping):
        pairs = ((a, b) if isinstance(a, int) else (b, a) for a, b in vocabulary.items())
        return {number: text for number, text in pairs if isinstance(number, int) and isinstance(text, str)}
    return dict(enumerate(map(str, vocabulary))) if isinstance(vocabulary, Sequence) else {}


def _cached_tokenizer(runner: Runner) -> Any:
    """The tokenizer of a pretrained Hugging Face model, if it is on disk. Nothing is downloaded."""
    names = (getattr(getattr(module, "config", None), "name_or_path", "") for module in runner.model.modules())
    if (name := next(filter(None, names), None)) and "transformers" in sys.modules:
        with suppress(Exception):
            found = sys.modules["transformers"].AutoTokenizer.from_pretrained(
                name, local_files_only=True, trust_remote_code=False
            )
            return found if len(found) > len(found.all_special_ids) else None
    return None


def _visible(text: str) -> str:
    return text if text.isprintable() and text.strip() else repr(text)
