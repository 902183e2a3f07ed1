"""What one wrong character costs in expected utility, after Amrhein & Sennrich (2022).

The human reference is changed in a number, in a name or in another word, and scored against the samples.
Only lines that have all three are used, so that the kinds compare.
"""

import random
import re
import string
from functools import partial

import numpy as np

import mbr
from studies.lab import SEARCHES, label, stamp

KINDS = "a digit", "a letter of a name", "a letter of another word", "the source", "another sentence"
SAMPLES = 32
_WORD = re.compile(r"\w+")


def variants(source, reference, beam, other, draw):
    """One text for each of KINDS, or None. A name is capitalised inside the source, and kept as it is."""
    given, agreed = _WORD.findall(source), set(_WORD.findall(beam))
    words = [match for match in _WORD.finditer(reference) if match[0] in agreed]  # the model knows these
    long = [match for match in words if match[0].isalpha() and len(match[0]) > 3]
    choices = (
        [match for match in words if match[0].isdecimal() and match[0] in given],
        [match for match in long if match[0][0].isupper() and match[0] in given[1:]],
        [match for match in long if match[0] not in given],
    )
    if not all(choices):
        return None
    texts = []
    for matches, signs in zip(choices, (string.digits, string.ascii_lowercase, string.ascii_lowercase)):
        place = draw.randrange(*draw.choice(matches).span())
        wrong = draw.choice(signs.replace(reference[place].lower(), ""))
        wrong = wrong.upper() if reference[place].isupper() else wrong
        texts.append(reference[:place] + wrong + reference[place + 1 :])
    return [*texts, source, other]


def losses(utility, cases):
    """[line, kind]: how much worse the changed text is expected to be."""
    metric = mbr.load_metric(utility)
    means = np.array([metric.pairwise(*case).mean(axis=1) for case in cases])
    return ((means[:, :1] - means[:, 1:]) * (-1 if metric.lower_is_better else 1)).tolist()


def run(lab):
    data, draw, cases = lab.data, random.Random(0), []
    for i, (source, reference, pool) in enumerate(zip(data.sources, data.references, lab.pools(max(lab.args.samples)))):
        if texts := variants(source, reference, pool[0], data.references[i - len(data.references) // 2], draw):
            cases.append(([reference, *texts], pool[SEARCHES : SEARCHES + SAMPLES], source))
    if not cases:
        raise ValueError("no line has a number, a name and another word: take more lines")

    shares, rows = {}, [["Utility", *KINDS, "Wrong digits unnoticed"]]
    for utility in lab.args.utilities:
        lost = np.array(lab.kept(["losses", stamp(utility), cases], partial(losses, utility, cases)))
        shares[label(utility)] = 100 * lost.mean(axis=0)[:3] / lost[:, -1].mean()
        rows.append([label(utility), *(f"{x:.3g}" for x in lost.mean(axis=0)), f"{(lost[:, 0] <= 0).mean():.0%}"])
    lab.report("sensitivity", rows, f"Mean loss of expected utility, in each metric's scale, on {len(cases)} lines.")

    def bars(axes, title):
        for k, (kind, values) in enumerate(zip(KINDS, zip(*shares.values()))):
            axes.bar(np.arange(len(shares)) + (k - 1) / 4, values, 1 / 4, label=kind.removeprefix("a letter of "))
        axes.set(xticks=range(len(shares)), xticklabels=[name.replace(":", "\n")[:26] for name in shares], ylabel=title)

    lab.plot("sensitivity", ["loss, in % of that for another sentence"], bars)
