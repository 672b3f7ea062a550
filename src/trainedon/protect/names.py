"""Which files their names tie together: an image with its masks, thumbnails and labels."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainedon.protect.seal import portable

Link = tuple[int, int]
FEW = 8  # more files than this that share a name share a convention, such as scan.jpg
_FEWEST_SIDECARS = 20  # of a type that can also describe a whole set
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
# Words that say which version or part of an item a file is, and not which item.
_ROLES = frozenset(
    word + plural
    for word in """
    image img photo picture pic rgb jpg jpeg png tif tiff webp raw original orig source src input
    full text txt doc mask label annotation annot anno ann seg segmentation segmented semantic
    instance class object gt ground truth groundtruth target trimap matte alpha depth normal edge
    contour overlay box boxe bbox bboxe thumb thumbnail tn preview small medium large low high res
    lowres hires lr hr resized scaled crop cropped edit edited copy caption summary summarie
    translation transcript meta metadata sidecar
    """.split()  # noqa: SIM905
    for plural in ("", "s")
)
_COLLECTIONS = re.compile(r"csv|tsv|jsonl|parquet|arrow|xlsx?|db|sqlite3?|zip|tar|t?gz|h5|npz|pkl")


class _Name(NamedTuple):
    folder: str  # its words but the roles, each with a space after it
    below_top: str  # the same, without the first folder that not all files share
    stem: str
    form: str  # the roles and the suffix
    numbers: str

    @property
    def key(self) -> str:
        return self.folder + self.stem


def links(paths: Sequence[str]) -> tuple[list[Link], list[Link]]:
    """Pairs of versions of one item, and pairs with no more in common than a name or number.

    images/cat.jpg and masks/cat_mask.png are of the first kind. en/7.txt and fr/7.txt are of the
    second, and so are cats/7.jpg and dogs/7.jpg.
    """
    names = list(_parse(paths))
    first: dict[str, int] = {}
    sure = [(n, m) for n, name in enumerate(names) if (m := first.setdefault(name.key, n)) != n]
    alike: list[Link] = []
    for members in _namesakes(names):
        varied = len({names[n].form for n in members}) > 1
        (sure if varied else alike).extend((members[0], n) for n in members[1:])
    extensions = defaultdict(list)
    for n, name in enumerate(names):
        if (base := _extended(name, first)) is not None:
            extensions[base].append(n)
    for base, members in extensions.items():
        sure += [(base, n) for n in members if names[n].form != names[base].form]
        alike += [(base, n) for n in members if len(members) < FEW]
    return sure, alike


def owners(items: Sequence[str], others: Sequence[str]) -> Iterator[list[int]]:
    """For each other file, the items that its name assigns it to."""
    names = _parse([*items, *others])
    by_key, by_stem, by_folder = defaultdict(list), defaultdict(list), Counter[str]()
    for n, name in zip(range(len(items)), names, strict=False):
        by_key[name.key].append(n)
        by_stem[name.stem].append(n)
        by_folder[name.folder] += 1
    suffixes = [path.rpartition(".")[2].lower() for path in others]
    counts = Counter(suffixes)
    for name, suffix in zip(names, suffixes, strict=True):
        if _COLLECTIONS.fullmatch(suffix) and counts[suffix] < _FEWEST_SIDECARS:
            yield []
        elif not name.stem:  # labels.json
            yield by_key.get(name.key, []) if by_folder[name.folder] <= FEW else []
        else:
            # Among other items, it belongs with those and not with a namesake elsewhere.
            namesakes = [] if by_folder[name.folder] else by_stem.get(name.stem, [])
            longest = (by_key.get(name.folder + start) for start in _starts(name.stem))
            yield next(filter(None, longest), namesakes if len(namesakes) <= FEW else [])


def _parse(paths: Sequence[str]) -> Iterator[_Name]:
    shared = posixpath.commonprefix(list(paths)).rfind("/") + 1
    folders: dict[str, tuple[str, str, str]] = {}
    for path in paths:
        folder, _, file = portable(path[shared:]).rpartition("/")
        if folder not in folders:
            folders[folder] = *_words(folder), _words(folder.partition("/")[2])[0]
        words, roles, below_top = folders[folder]
        stem, suffix = posixpath.splitext(file)
        own, own_roles = _words(stem)
        numbers = _NUMBER.findall(stem) or re.findall(r"\d+", stem)
        yield _Name(words, below_top, own, roles + own_roles + suffix.lower(), " ".join(numbers))


def _words(text: str) -> tuple[str, str]:
    """The words that are no roles, and the roles."""
    own = roles = ""
    for word in map(str.casefold, _WORD.findall(text)):
        if word in _ROLES:
            roles += f"{word} "
        else:
            own += f"{word} "
    return own, roles


def _namesakes(names: list[_Name]) -> Iterator[list[int]]:
    """Sets of a few files with one stem or number, or in a folder that has, say, a mask.png."""
    of_one_item = {name.folder for name in names if not name.stem}
    for keys in (
        (name.stem for name in names),
        (name.below_top + name.stem for name in names),
        (name.numbers for name in names),
        (name.numbers and f"{name.folder}/{name.numbers}" for name in names),
        (name.folder in of_one_item and name.folder for name in names),
    ):
        sharing = defaultdict(list)
        for n, key in enumerate(keys):
            sharing[key].append(n)
        yield from (found for key, found in sharing.items() if key and 1 < len(found) <= FEW)


def _starts(stem: str) -> Iterator[str]:
    """The stem, then the stem without its last word, and so on."""
    return (stem[: n + 1] for n in reversed(range(len(stem))) if stem[n] == " ")


def _extended(name: _Name, known: dict[str, int]) -> int | None:
    """The file whose name this one adds words to, as cat-150x150.jpg does to cat.jpg."""
    shorter = [*_starts(name.stem), name.stem.partition(" ")[2]][1:]
    keys = (name.folder + stem for stem in shorter if stem)
    return next((known[key] for key in keys if key in known), None)
