"""`help()` on each public name is enough to use it."""

import doctest
import inspect
import re
import typing

import pytest

import lightning_neurogram as package
from lightning_neurogram import demo
from tests.support import REPOSITORY

NAMES = sorted(set(package.__all__) - {"__version__"})
pytestmark = pytest.mark.xdist_group("docstrings")  # They share the demo's fits.


def callables(name):
    """The function, or the class with the public methods and properties that the package gives it."""
    found = getattr(package, name)
    yield name, found
    for key, member in inspect.getmembers(found) if inspect.isclass(found) else []:
        member = getattr(member, "fget", None) or getattr(member, "func", None) or member
        is_ours = inspect.isroutine(member) and (getattr(member, "__module__", "") or "").startswith(package.__name__)
        is_a_hook = any(
            hasattr(base, key) for base in found.__mro__ if not base.__module__.startswith(package.__name__)
        )
        if is_ours and not key.startswith("_") and not is_a_hook:
            yield f"{name}.{key}", member


@pytest.mark.parametrize("name", ["", *NAMES])
def test_its_examples_run(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for label, one in callables(name) if name else [("the package", package)]:
        runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(one) or "", {}, label, None, None))
    assert (runner.tries > 0, runner.failures) == (True, 0)


def has_no_own_signature(one):
    """A `Literal`, an exception or a protocol."""
    if inspect.isclass(one):
        return issubclass(one, Exception) or getattr(one, "_is_protocol", False)
    return typing.get_origin(one) is typing.Literal


@pytest.mark.parametrize("name", NAMES)
def test_its_docstrings_name_every_argument_and_the_result(name):
    missing = []
    for label, one in callables(name):
        text = inspect.getdoc(one) or ""
        arguments = (
            [] if has_no_own_signature(one) else [key for key in inspect.signature(one).parameters if key[0] != "_"]
        )
        missing += [f"{label}({key})" for key in arguments if key != "self" and not re.search(rf"\b{key}\b", text)]
        missing += [label] * (not text)
        missing += [f"{label}: Returns"] * (label == name and inspect.isfunction(one) and "Returns:" not in text)
    assert missing == []


def classes_in(annotation):
    if inspect.isclass(annotation) and not typing.get_args(annotation):
        yield annotation
    for part in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from classes_in(part)


@pytest.mark.parametrize("name", NAMES)
def test_the_types_that_it_takes_and_gives_are_exported(name):
    exported = [getattr(package, name) for name in NAMES]
    hidden = set()
    for label, one in callables(name):
        annotations = dict(inspect.get_annotations(one))
        if inspect.isclass(one):
            annotations |= getattr(one.__init__, "__annotations__", {})
        for key, annotation in annotations.items():
            for found in classes_in(annotation) if key[0] != "_" else []:
                if found.__module__.startswith(package.__name__) and found not in exported:
                    hidden.add(f"{label}: {found.__name__}")
    assert sorted(hidden) == []


def test_the_reference_lists_every_name():
    reference = (REPOSITORY / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in NAMES if not re.search(rf"`{name}\b", reference)] == []


class Giving:
    name = "own"

    def __init__(self, assign):
        self.assign = assign

    def groups(self, sample):
        return ["a", "b"]


def grouped(assign):
    return package.compute_profiles(*demo.trained(), groups=Giving(assign))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: package.Options(example_inputs="no"), "example_inputs must be True or False"),
        (lambda: package.Neurogram(mask=1), "mask must be True or False"),
        (lambda: package.Neurogram(strict="no"), "strict must be True or False"),
        (lambda: package.Neurogram(task=package.Regression), r"Did you mean task=Regression\(\)"),
        (lambda: package.Neurogram(examples_per_group="all"), "'auto' or None"),
        (lambda: package.Monitor(demo.DigitClassifier(), "logs", layer="dense"), "Did you mean 'layers'"),
        (lambda: grouped(lambda examples: examples.probabilities[:, 0]), "not whole"),
        (lambda: grouped(lambda examples: ["a"] * len(examples.labels)), "must give group numbers"),
        (lambda: demo.stored_run()[-1], r"run\[run.steps\[-1\]\]"),
    ],
)
def test_a_newcomers_mistake_is_named(mistake, message):
    with pytest.raises((package.NeurogramError, KeyError), match=message):
        mistake()


def test_the_table_of_examples_follows_the_chosen_grouping():
    model, held_out = demo.trained()
    profiles = package.compute_profiles(model, held_out, groups=["label", "predicted"])
    assert set(profiles.by("predicted").examples.of_group("8")["predicted"].tolist()) == {8}
    assert set(profiles.examples.of_group("8")["label"].tolist()) == {8}
