"""Readers for tables, arrays, LIBSVM data and LIBSVM models, and the example data.

`source` decompresses and decodes a file, and `reading` dispatches on its content. `delimited`,
`excel`, `parquet` and `arff` produce a `Table`, from which `table` selects the label and encodes
the features. `libsvm` and `arrays` produce the feature matrix directly. `dataset` has the results.
"""

from convexsvm.data.dataset import Dataset, Samples
from convexsvm.data.model import LibsvmModel, read_model
from convexsvm.data.reading import breast_cancer, read, read_samples

__all__ = [
    "Dataset",
    "LibsvmModel",
    "Samples",
    "breast_cancer",
    "read",
    "read_model",
    "read_samples",
]
