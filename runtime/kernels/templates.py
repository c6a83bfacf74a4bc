"""Write rows of numbers and words into text."""

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.kernels.jit import kernel
from mrql.runtime.kernels.primitives import load_word, store_word, to_index

WORD, CHOICE, NUMBER, FRACTION = range(4)
ABSENT = -(2**63)  # A number that is not written.

_MINUS, _ZERO = b"-0"
_TEN = np.uint64(10)


@kernel
def render_template(
    steps: Ints, fields: Ints, word_ends: Ints, words: Bytes, ends: Ints, out: Bytes
) -> None:
    """A step is (kind, row of `fields`, first word or minimum width).

    `words` and `out` must have eight bytes of padding.
    """
    size = 0
    for row in range(len(ends) - 1):
        for step in range(len(steps)):
            kind, operand = steps[step, 0], steps[step, 2]
            value = 0 if kind == WORD else fields[to_index(steps[step, 1]), row]
            if kind <= CHOICE:
                start, stop = (
                    word_ends[to_index(operand + value)],
                    word_ends[to_index(operand + value + 1)],
                )
                for position in range(start, stop, 8):
                    store_word(out, size + position - start, load_word(words, position))
                size += stop - start
                continue
            if operand == 2 and np.uint64(value) < 100:  # Most fields of a date.
                tens = np.int64(np.uint64(value) // _TEN)
                out[to_index(size)], out[to_index(size + 1)] = (
                    _ZERO + tens,
                    _ZERO + value - 10 * tens,
                )
                size += 2
                continue
            if value == ABSENT or (kind == FRACTION and not value):
                continue
            if value < 0:
                out[to_index(size)] = _MINUS
                size += 1
            remaining, width, limit = np.uint64(abs(value)), 1, _TEN
            while remaining >= limit:
                width, limit = width + 1, limit * _TEN
            width = max(width, operand)
            for digit in range(width):
                out[to_index(size + width - 1 - digit)] = _ZERO + np.int64(remaining % _TEN)
                remaining //= _TEN
            size += width
            while kind == FRACTION and out[to_index(size - 1)] == _ZERO:
                size -= 1
        ends[row + 1] = size
