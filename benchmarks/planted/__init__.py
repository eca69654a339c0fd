"""Small fits with one fault planted in each, and as many healthy ones: is the cause named, and nothing else?"""

from benchmarks.planted.catalogue import Case, cases, doubt_cases
from benchmarks.planted.corpora import Folders
from benchmarks.planted.fitting import Fit, fit

__all__ = ["Case", "Fit", "Folders", "cases", "doubt_cases", "fit"]
