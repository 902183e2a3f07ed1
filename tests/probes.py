"""Metrics that show what they were asked."""

from mbr import Metric


def length_gap(hypothesis, reference):
    return abs(len(hypothesis) - len(reference))


def word_gap(hypothesis, reference):
    return sum(a != b for a, b in zip(hypothesis.split(), reference.split()))


class Recorded(Metric):
    lower_is_better = True

    def __init__(self, distance):
        self.distance, self.pairs = distance, []

    def score(self, hypotheses, references, sources=None):
        self.pairs += zip(hypotheses, references)
        return list(map(self.distance, hypotheses, references))
