"""From a user's file to the numbers that an estimator takes, with a note of every step on the way."""

from steinindex._tables.building import dataset_from
from steinindex._tables.cells import Spelling
from steinindex._tables.dataset import Dataset
from steinindex._tables.preparer import TablePreparer
from steinindex._tables.reading import read_table
from steinindex._tables.roles import Roles
from steinindex._tables.table import ReadOptions
from steinindex._tables.writing import csv_text

__all__ = ["Dataset", "ReadOptions", "Roles", "Spelling", "TablePreparer", "csv_text", "dataset_from", "read_table"]
