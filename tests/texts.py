"""Awkward strings for property tests."""

from hypothesis import strategies as st

PIECES = [*"ab.,!(-1İß", " ", " ", "  ", "\t", "\n", "\x1f", "\x85", "\xa0", "\u2028", "😀", "\ud83d", "\ude00", "\0"]
WORDS = ["the", "The", "cat", "sat", "on", "a", "mat.", "3.5", "(x)", "well-known", "Größe", "кот", "&amp;"]


def built_from(pieces):
    short = st.lists(st.sampled_from(pieces), max_size=14).map("".join)
    return short | st.builds(lambda text, times: text[:3] * times, short, st.integers(2, 80))


sentences = st.lists(st.sampled_from(WORDS), max_size=14).map(" ".join)
spaced = built_from(PIECES) | sentences
anything = spaced | built_from([*PIECES, *"猫が好แมว。"]) | st.text(max_size=8)


def pools(texts=anything):
    return st.lists(texts, min_size=1, max_size=5)
