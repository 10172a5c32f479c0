"""The largest inputs that are read. Each is checked before the memory is taken."""

import math
from collections.abc import Sequence

from zoo.errors import InputError

MOST_BYTES = 16 * 2**30  # of one array: unpacked, decoded or encoded
MOST_TABLE_BYTES = 2 * 2**30  # of a text file or a workbook, unpacked
MOST_IMAGE_PIXELS = 80_000_000  # in one image file
MOST_IMAGE_SIDE = 1024  # after resizing
MOST_COLUMNS = 20_000
MOST_ONE_HOT_WIDTH = 20_000  # over all the columns of a table; rarer values get no input
MOST_CLASSES = 2000
FEW_VALUES = 12  # a column with no more distinct values than this is a short list of choices


def check_size(what: str, shape: Sequence[int], item_bytes: int, cure: str) -> None:
    size = math.prod(shape) * item_bytes
    if size > MOST_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, "
            f"and the limit is {MOST_BYTES // 2**30} GiB. {cure}"
        )
