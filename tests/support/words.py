"""Pure-Python reference implementations of the text functions."""

import unicodedata

_HAN_NAME_PREFIXES = (
    "CJK UNIFIED IDEOGRAPH",
    "CJK COMPATIBILITY IDEOGRAPH",
    "IDEOGRAPHIC NUMBER ZERO",
)


def tokenize(text):
    def translate_character(character):
        if unicodedata.name(character, "").startswith(_HAN_NAME_PREFIXES):
            return f" {character} "
        category = unicodedata.category(character)
        # SQL lowercases each code point independently, to exactly one code point.
        return character.lower()[0] if category[0] in "LM" or category == "Nd" else " "

    return text.translate(
        {ord(character): translate_character(character) for character in set(text)}
    ).split()


def neighbors(items, distance):
    return [
        (word, items[other_index])
        for index, word in enumerate(items)
        for other_index in range(max(index - distance, 0), min(index + distance + 1, len(items)))
        if other_index != index
    ]
