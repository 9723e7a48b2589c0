"""The split into training and validation pairs, and the order of samples, as functions of the seed alone."""

from collections import Counter
from functools import lru_cache
from random import Random

from training.data.pairs import Pair

IMAGES_PER_HELD_OUT_IMAGE = 5  # at most one image in this many is held out
DEFAULT_VALIDATION_PAIR_COUNT = 8  # of training pairs, when `held_out` is 0


class PairSampler:
    """Holds no random state, so a resumed run has none to restore."""

    def __init__(self, pairs: list[Pair], held_out: int, seed: int) -> None:
        self.seed = seed
        shuffled = sorted(pairs, key=lambda pair: pair.key)
        Random(seed).shuffle(shuffled)
        pair_counts = Counter(pair.digest for pair in shuffled)
        held_out_digests: set[str] = set()
        for digest in list(pair_counts)[: len(pair_counts) // IMAGES_PER_HELD_OUT_IMAGE]:
            if sum(pair_counts[other] for other in held_out_digests) < held_out:
                held_out_digests.add(digest)
        held_out_pairs = [pair for pair in shuffled if pair.digest in held_out_digests]
        self.has_held_out_pairs = bool(held_out_pairs)
        self.train_pairs = [pair for pair in shuffled if pair.digest not in held_out_digests]
        self.validation_pairs = (held_out_pairs or shuffled)[: held_out or DEFAULT_VALIDATION_PAIR_COUNT]

    def get_sample(self, sample_index: int) -> tuple[Pair, Random]:
        """Return the pair and the random generator of a sample. Each pair occurs once per epoch."""
        epoch, index = divmod(sample_index, len(self.train_pairs))
        pair = self.train_pairs[_get_permutation(len(self.train_pairs), self.seed, epoch)[index]]
        return pair, Random(f"draw {self.seed} {sample_index}")


@lru_cache(maxsize=2)
def _get_permutation(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"epoch {seed} {epoch}").sample(range(count), count)
