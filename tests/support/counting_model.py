"""A model whose weights count how often each record was trained."""

from program import weights

# The bias is frozen at 0 and SGD's step is tiny, so each time a record is trained, the weight
# of its id grows by exactly 2^-20.
CONFIG = """[fields]
click = label
serial = category
[model]
type = linear
[train]
optimizer = sgd
learning_rate = 1.9073486328125e-6
freeze = wide.*
"""


def times_trained(output="out"):
    return [round(weight * 2**20) for weight in weights(output)["wide_table.wide"]]


def numbered(first, end):
    return "".join(f"1,{serial}\n" for serial in range(first, end))
