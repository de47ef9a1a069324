"""From files and frames to checked arrays.

io            files and objects in memory, as a DataFrame or its parts
sizes         when a table is large, and how large its sample and its parts are
numerals      the spellings of a number
cells         whether a column holds numbers, dates or labels, and when and where each row is
target        which columns are the target, the inputs and the weights
sampling      all the rows in parts, and a sample of them in memory
tails         whether a sample's greatest values stand apart
association   a quick regression on ranks
fills         which numbers stand for a gap
labels        which whole numbers label groups or count rows
screening     both of those, for a whole table
omissions     the rows that a fit leaves out
columns       which inputs are usable, and how each becomes numbers
schema        the inputs as a matrix of finite numbers
leaks         which inputs give the target away
profiles      which columns are one variable on pressure levels
vertical      inputs that are weighted means of a profile
dependence    the effective sample size of correlated rows
sequence      the order in which the rows follow one another
autoregression  errors that are alike along that order
regressor     all this behind scikit-learn's `fit(X, y)`
"""

from eqdisc.data.cells import as_numbers
from eqdisc.data.columns import Column
from eqdisc.data.io.tables import read_table
from eqdisc.data.sampling import SampledTable, sample_table
from eqdisc.data.schema import Schema
from eqdisc.data.target import RegressionData, split_target

__all__ = [
    "Column",
    "RegressionData",
    "SampledTable",
    "Schema",
    "as_numbers",
    "read_table",
    "sample_table",
    "split_target",
]
