"""Kernels that slice and compare text. A span is the bytes from a start to a stop."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Floats, Ints, Mask, Numbers, Words
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import are_bytes_equal, load_prefix, to_index, to_signed


@kernel
def match_equal(offsets: Ints, data: Bytes, needle: Bytes, matches: Mask) -> None:
    """A branchless comparison of the length and the first eight bytes decides most rows."""
    size = len(needle)
    first = load_prefix(needle, 0, size)
    for row in range(len(matches)):
        start = offsets[row]
        matches[row] = (offsets[row + 1] - start == size) & (
            load_prefix(data, start, size) == first
        )
    for row in range(len(matches) if size > 8 else 0):
        if matches[row]:
            matches[row] = are_bytes_equal(data, offsets[row] + 8, needle, 8, size - 8)


@inline
def _is_in_set(data: Bytes, position: int, character_set: Mask) -> Any:
    """Return whether the character at `position` is in `character_set`, and its size in bytes."""
    code_point, size = to_signed(data[to_index(position)]), 1
    if code_point >= 0xC0:
        size += 1 + (code_point >= 0xE0) + (code_point >= 0xF0)
        code_point &= 0x7F >> size
        for continuation in range(position + 1, position + size):
            code_point = code_point << 6 | data[to_index(continuation)] & 0x3F
    return code_point < len(character_set) and character_set[to_index(code_point)], size


@kernel
def trim_characters(
    data: Bytes, character_set: Mask, left: bool, right: bool, starts: Ints, stops: Ints
) -> None:
    """Narrow the spans past the characters whose code points are true in `character_set`."""
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
        while left and start < stop:
            is_trimmed, size = _is_in_set(data, start, character_set)
            if not is_trimmed:
                break
            start += size
        while right and start < stop:
            last = stop - 1
            while last > start and data[to_index(last)] & 0xC0 == 0x80:
                last -= 1
            if not _is_in_set(data, last, character_set)[0]:
                break
            stop = last
        starts[row], stops[row] = start, stop


@kernel
def has_affix(
    offsets: Ints, data: Bytes, affix_offsets: Ints, affixes: Bytes, at_end: bool, matches: Mask
) -> None:
    step = len(affix_offsets) > 2
    for row in range(len(matches)):
        affix = affix_offsets[to_index(row * step)]
        size = affix_offsets[to_index(row * step + 1)] - affix
        extra_size = offsets[row + 1] - offsets[row] - size
        start = offsets[row] + extra_size * at_end
        matches[row] = extra_size >= 0 and are_bytes_equal(data, start, affixes, affix, size)


@kernel
def find_hosts(offsets: Ints, data: Bytes, starts: Ints, stops: Ints) -> None:
    """Find the host in each `scheme://user@host:port/path`. The scheme and `//` are optional."""
    for row in range(len(starts)):
        start, stop = offsets[row], offsets[row + 1]
        position = start
        while position < stop and data[to_index(position)] not in (0x2F, 0x3F, 0x23):  # / ? #
            position += 1
        after_scheme = position == start or data[to_index(position - 1)] == 0x3A
        if after_scheme and position + 1 < stop and data[position] == data[position + 1] == 0x2F:
            start = position + 2
        position, port = start, -1
        while position < stop and data[to_index(position)] not in (0x2F, 0x3F, 0x23):
            byte = data[to_index(position)]
            if byte == 0x40:  # @
                start, port = position + 1, -1
            elif byte == 0x3A:  # :
                port = position
            elif byte == 0x5D:  # The ] of an IPv6 address, whose colons do not start a port.
                port = -1
            position += 1
        stop = position if port < 0 else port
        bracketed = (
            stop - start >= 2 and data[to_index(start)] == 0x5B and data[to_index(stop - 1)] == 0x5D
        )
        starts[row], stops[row] = start + bracketed, stop - bracketed


@kernel
def split_at_matches(
    offsets: Ints,
    data: Bytes,
    match_offsets: Ints,
    match_starts: Ints,
    match_stops: Ints,
    part_offsets: Ints,
    starts: Ints,
    stops: Ints,
) -> None:
    """Write the spans between a pattern's matches. An empty match splits off one character."""
    count = 0
    for row in range(len(offsets) - 1):
        position, end = offsets[row], offsets[row + 1]
        match = match_offsets[row]
        while position < end and match < match_offsets[row + 1]:
            start, stop = match_starts[match], match_stops[match]
            if stop == position:
                start += 1
                while start < end and data[start] & 0xC0 == 0x80:
                    start += 1
                if start == end:
                    break
                stop = start
            starts[count], stops[count] = position, start
            count += 1
            position = stop
            match += match_starts[match] < position
        starts[count], stops[count] = position, end
        count += 1
        part_offsets[row + 1] = count


@kernel
def compute_levenshtein(
    left_offsets: Ints, left: Numbers, right_offsets: Ints, right: Numbers, costs: Ints, out: Ints
) -> None:
    """`costs` is scratch, one longer than the longest right text."""
    for row in range(len(out)):
        base = right_offsets[row]
        width = right_offsets[row + 1] - base
        for column in range(width + 1):
            costs[column] = column
        for position in range(left_offsets[row], left_offsets[row + 1]):
            symbol, diagonal = left[to_index(position)], costs[0]
            cost = costs[0] = diagonal + 1
            for column in range(width):
                above = costs[to_index(column + 1)]
                cost = min(
                    min(above, cost) + 1, diagonal + (symbol != right[to_index(base + column)])
                )
                costs[to_index(column + 1)], diagonal = cost, above
        out[row] = costs[width]


@kernel
def compute_damerau_levenshtein(
    left_offsets: Ints,
    left: Numbers,
    right_offsets: Ints,
    right: Numbers,
    costs: Ints,
    last_positions: Ints,
    out: Ints,
) -> None:
    """`last_positions` is indexed by symbol, and initialised to -1."""
    for row in range(len(out)):
        top, base = left_offsets[row] - 1, right_offsets[row] - 1
        height, width = left_offsets[row + 1] - top, right_offsets[row + 1] - base
        for j in range(width):
            costs[j] = j
        for i in range(1, height):
            costs[i * width] = i
            matched = 0
            for j in range(1, width):
                here, differs = i * width + j, left[top + i] != right[base + j]
                cost = min(costs[here - 1], costs[here - width]) + 1
                cost = min(cost, costs[here - width - 1] + differs)
                earlier = last_positions[right[base + j]] - top
                if earlier > 0 and matched:
                    before = costs[(earlier - 1) * width + matched - 1]
                    cost = min(cost, before + (i - earlier) + (j - matched) - 1)
                costs[here] = cost
                if not differs:
                    matched = j
            last_positions[left[top + i]] = top + i
        out[row] = costs[height * width - 1]


@kernel
def compute_jaro_winkler(
    left_offsets: Ints,
    left: Numbers,
    right_offsets: Ints,
    right: Numbers,
    prefix_weight: float,
    left_matched: Mask,
    right_matched: Mask,
    out: Floats,
) -> None:
    """Jaro similarity, plus `prefix_weight` for each of up to four symbols of common prefix."""
    for row in range(len(out)):
        top, base = left_offsets[row], right_offsets[row]
        height, width = left_offsets[row + 1] - top, right_offsets[row + 1] - base
        max_distance, match_count = max(max(height, width) // 2 - 1, 0), 0
        for i in range(height):
            for j in range(max(i - max_distance, 0), min(i + max_distance + 1, width)):
                if left[top + i] == right[base + j] and not right_matched[base + j]:
                    left_matched[top + i] = right_matched[base + j] = True
                    match_count += 1
                    break
        out_of_order, right_index = 0, base
        for i in range(top, top + height):
            if left_matched[i]:
                while not right_matched[right_index]:
                    right_index += 1
                out_of_order += left[i] != right[right_index]
                right_index += 1
        score = 0.0
        if match_count:
            score = (
                match_count / height
                + match_count / width
                + (match_count - out_of_order // 2) / match_count
            ) / 3
        prefix = 0
        while prefix < min(height, width, 4) and left[top + prefix] == right[base + prefix]:
            prefix += 1
        out[row] = score + prefix * prefix_weight * (1 - score) if score > 0.7 else score


@kernel
def hash_into_seeds(offsets: Ints, data: Bytes, seeds: Words, multiplier: np.uint64) -> None:
    """Hash each row's bytes into its seed, eight at a time."""
    for row in range(len(seeds)):
        state, stop = seeds[row], offsets[row + 1]
        for position in range(offsets[row], stop, 8):
            state = (state ^ load_prefix(data, position, stop - position)) * multiplier
        seeds[row] = state
