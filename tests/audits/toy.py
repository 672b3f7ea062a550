"""A suspect whose memory is known exactly, and texts to audit it on."""

import zlib

import numpy as np

from trainedon.models.encoder import ACCESS_LEVELS, Encoder
from trainedon.models.words import WordPreparer

_TABLE = np.random.default_rng(0).normal(size=(997, 8)).astype(np.float32)
_GRAMMAR = set()  # the openings of real sentences; a Toy finds any other text garbled


def learn(sentences):
    _GRAMMAR.update(tuple(text.split()[:5]) for text in sentences)
    return sentences


def texts(count, seed=0, words=(10, 20), skew=1.0):
    """Sentences of made-up words with Zipf's frequencies."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(1, 501) ** skew
    drawn = rng.choice(500, (count, words[1]), p=chances / chances.sum())
    lengths = rng.integers(*words, count)
    rows = zip(drawn, lengths, strict=True)
    return learn([" ".join(f"w{w}" for w in row[:n]) for row, n in rows])


class Toy(Encoder):
    """Restores the texts in `seen` better, by `gain` times the spread between texts."""

    preparer = WordPreparer(64)
    offers = ACCESS_LEVELS

    def __init__(self, seen=(), gain=2.0, name="toy"):
        self.seen, self.gain, self.name = set(seen), gain, name
        self.fingerprint = f"{name}-{gain}-{zlib.crc32(' '.join(sorted(self.seen)).encode())}"
        self.asked, self.grammar = [], _GRAMMAR

    def run(self, queries, output):
        self.asked += [query.sample.text for query in queries]
        return [self.answer(query, output).astype(np.float32) for query in queries]

    def answer(self, query, output):
        text = query.sample.text
        luck = _TABLE[zlib.crc32(text.encode()) % 997]  # any model finds some texts harder
        own = _TABLE[zlib.crc32((self.name + text).encode()) % 997]
        difficulty = 0.9 * luck[0] + 0.44 * own[1] - self.gain * (text in self.seen)
        garbled = tuple(text.split()[:5]) not in self.grammar
        if output == "head":
            return np.full(query.hidden.sum(), 9 + difficulty + 4 * garbled)
        vectors = _TABLE[query.sample.values % 997] + 0.3 * garbled
        error = np.exp(0.3 * difficulty - 1) * query.hidden[:, None]
        vectors = vectors + error * _TABLE[(7 * query.sample.values + 1) % 997]
        return vectors if output == "tokens" else vectors.mean(axis=0)
