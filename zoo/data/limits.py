"""Size limits on input. Each is checked before the memory is allocated."""

import math
from collections.abc import Sequence

from zoo.errors import InputError

MAX_BYTES = 16 * 2**30  # of one array: unpacked, decoded or encoded
MAX_TABLE_BYTES = 2 * 2**30  # of a text file or a workbook, unpacked
MAX_IMAGE_PIXELS = 80_000_000  # in one image file
MAX_IMAGE_SIDE = 1024  # after resizing
MAX_COLUMNS = 20_000
MAX_ONE_HOT_WIDTH = 20_000  # in the whole table; the rarest values get no input
MAX_CLASSES = 2000
MAX_DISCRETE_VALUES = 12  # a column with at most this many distinct values may be categorical


def check_size(description: str, shape: Sequence[int], item_bytes: int, fix: str) -> None:
    size = math.prod(shape) * item_bytes
    if size > MAX_BYTES:
        raise InputError(
            f"{description} would take {size / 2**30:,.1f} GiB of memory, "
            f"and the limit is {MAX_BYTES // 2**30} GiB. {fix}"
        )
