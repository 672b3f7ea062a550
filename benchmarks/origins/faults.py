"""Wrong statuses, and the share decided, when the tables or the model mislead the audit.

python -m benchmarks.origins.faults

Each seed makes one world of simulated sites, and takes the next kind of model in turn.
"""

import argparse
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.neighbors import KNeighborsClassifier

import trainedon

CLASSES = 4
FEATURES = [f"x{number}" for number in range(12)]
MODELS = {
    "neighbours": lambda: KNeighborsClassifier(7, algorithm="brute"),
    "forest": lambda: RandomForestClassifier(15, random_state=0),
    "quadratic": lambda: QuadraticDiscriminantAnalysis(reg_param=0.01),  # keeps no count of rows
    "boosting": lambda: HistGradientBoostingClassifier(
        max_iter=6, learning_rate=0.4, min_samples_leaf=3, max_leaf_nodes=16, max_bins=16
    ),
    "regressor": lambda: ExtraTreesRegressor(10, min_samples_leaf=2, random_state=0),
    "torch": lambda: torch.nn.Sequential(  # nor does this
        torch.nn.Linear(len(FEATURES), 48), torch.nn.ReLU(), torch.nn.Linear(48, CLASSES)
    ),
}


@dataclass(frozen=True)
class Sizes:
    """Counts of sites, and the rows that a site gives to each table."""

    present: int
    absent: int
    proxies: int
    trained: int
    queried: int
    proxy_rows: int
    spread: float  # how far sites differ
    unasked: int = 0  # sites that were trained on and are not queried


class World:
    def __init__(self, seed, resize):
        self.rng = rng = np.random.default_rng(seed)
        rows = int(rng.choice([20, 30, 40]))
        counts = rng.integers([10, 10, 50], [35, 35, 90]).tolist()
        sizes = Sizes(*counts, rows, rows, 2 * rows, rng.uniform(1, 3))
        self.sizes = sizes = replace(sizes, **resize(sizes))
        seen = self.sites("in", sizes.present, sizes.trained + sizes.queried)
        early = seen.groupby("site").cumcount() < sizes.trained
        self.training = pd.concat([seen[early], self.sites("more", sizes.unasked, sizes.trained)])
        self.query = pd.concat([seen[~early], self.sites("out", sizes.absent, sizes.queried)])
        self.proxy = self.sites("proxy", sizes.proxies, sizes.proxy_rows)

    def sites(self, prefix, count, rows):
        """Each site has a centre of its own for each class."""
        site, label = np.arange(count).repeat(rows), self.rng.integers(CLASSES, size=count * rows)
        shape = (count, CLASSES, len(FEATURES))
        centres = self.rng.normal(2 * np.eye(*shape[1:]), self.sizes.spread, shape)
        table = pd.DataFrame(self.rng.normal(centres[site, label]), columns=FEATURES)
        return table.assign(site=[f"{prefix}{number}" for number in site], label=label)

    def noisy(self, table, noise):
        shape = (len(table), len(FEATURES))
        return table.assign(**(table[FEATURES] + self.rng.normal(0, noise, shape)))


def repeat(sides, share=1.0, times=1, noise=0.0):
    def change(world):
        for side in sides:
            table = getattr(world, side)
            some = table.sample(frac=share, random_state=world.rng)
            copies = [world.noisy(some, noise) for _ in range(times)]
            setattr(world, side, pd.concat([table, *copies]))

    return change


def lend(source, side, prefix):
    """Half of each source site's rows turn up again at one of the sites with this prefix."""

    def change(world):
        both, table = pd.concat([world.query, world.proxy]), getattr(world, side)
        lent = both[both.site.str.startswith(source)].iloc[::2]
        hosts = table.site[table.site.str.startswith(prefix)].unique()
        lent = lent.assign(site=hosts[pd.factorize(lent.site)[0] % len(hosts)])
        setattr(world, side, pd.concat([table, lent]))

    return change


def query_training(rows=1.0, sites=1.0):
    def change(world):
        query = world.query.reset_index(drop=True)
        swapped = query.groupby("site").cumcount() < rows * world.sizes.queried
        swapped &= query.site.isin([f"in{n}" for n in range(int(sites * world.sizes.present))])
        trained = world.training.iloc[np.flatnonzero(swapped)]
        world.query = pd.concat([query[~swapped], trained])

    return change


def shift(size):
    def change(world):
        offsets = world.rng.normal(0, size * world.sizes.spread, (CLASSES, len(FEATURES)))
        world.proxy[FEATURES] += offsets[world.proxy.label]

    return change


def mislabel(world):
    wrong = world.rng.random(len(world.proxy)) < 0.3
    world.proxy["label"] = (world.proxy.label + wrong) % CLASSES


def flatten(world):
    centres = world.proxy.groupby(["site", "label"])[FEATURES].transform("mean")
    usual = world.proxy.groupby("label")[FEATURES].transform("mean")
    world.proxy[FEATURES] -= (centres - usual) / 2


def coarsen(world):
    for table in (world.training, world.query, world.proxy):
        table[FEATURES] = (table[FEATURES] > 0.5).astype(float)


def case(*changes, **resize):
    """A size is a number, or a function of the world's usual sizes."""
    return changes, lambda s: {k: v(s) if callable(v) else v for k, v in resize.items()}


BOTH = ("query", "proxy")
CASES = {
    "healthy": case(),
    "healthy, none present": case(present=0, unasked=20),
    "healthy, 3 present": case(present=3, unasked=17),
    "healthy, 10 query rows": case(queried=10),
    "healthy, yes-or-no features": case(coarsen),
    "repeats, both tables": case(repeat(BOTH)),
    "repeats, half the proxy": case(repeat(["proxy"], share=0.5, times=3)),
    "repeats, query only": case(repeat(["query"], times=4), queried=8),
    "repeats, near": case(repeat(BOTH, times=2, noise=0.1)),
    "repeats, loose": case(repeat(BOTH, times=2, noise=0.5)),
    "repeats, yes-or-no features": case(coarsen, repeat(BOTH, times=2)),
    "repeats, across origins": case(lend("in", "query", "out")),
    "repeats, query rows in the proxy": case(lend("in", "proxy", "proxy")),
    "repeats, proxy rows in the query": case(lend("proxy", "query", ("in", "out"))),
    "trained on, all rows": case(query_training(), spread=lambda s: s.spread / 6),
    "trained on, a third of the rows": case(query_training(1 / 3), spread=lambda s: s.spread / 6),
    "trained on, half the origins": case(query_training(sites=0.5), spread=lambda s: s.spread / 3),
    "large proxy, rows": case(trained=12, queried=12, proxy_rows=150),
    "large proxy, origins": case(proxies=300),
    "large proxy and query": case(trained=8, queried=60, proxy_rows=120),
    "large training set": case(unasked=150),
    "unlike proxy, shifted": case(shift(1.5)),
    "unlike proxy, slightly shifted": case(shift(0.3)),
    "unlike proxy, mislabelled": case(mislabel),
    "unlike proxy, more uniform": case(flatten),
}


def train(model, inputs, labels):
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()


def run(name, seed, method):
    changes, resize = CASES[name]
    world, kind = World(seed, resize), list(MODELS)[seed % len(MODELS)]
    for change in changes:
        change(world)
    torch.manual_seed(seed)
    model, inputs, labels = MODELS[kind](), world.training[FEATURES], world.training.label
    if kind == "torch":
        train(model, torch.tensor(np.float32(inputs)), torch.tensor(labels.to_numpy()))
    else:
        model.fit(inputs, labels)
    record = {"case": name, "model": kind, "seed": seed}
    try:
        table = trainedon.origins(
            model,
            query=world.query,
            proxy=world.proxy,
            origin="site",
            train=train if kind == "torch" else None,
            method=method,
            set={"jobs": 1, "references": 8, "analyses": False, "meta": "logistic"},
        ).table
    except trainedon.ModelError:  # no better than chance
        return record | {"wrong present": 0, "wrong missing": 0, "rightly": 0, "refused": 1}
    truth = np.where(table.origin.str.startswith("in"), "present", "missing")
    for status in ("present", "missing"):
        called = table.status == status
        record[f"wrong {status}"] = (called & (truth != status)).sum() / max(called.sum(), 1)
    return record | {"rightly": (table.status == truth).mean(), "refused": 0}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=[""], help="the start of a case's name")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--worlds", type=int, default=48)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(args.first_seed, args.first_seed + args.worlds)
    for name in (name for name in CASES if name.startswith(tuple(args.cases))):
        records = pd.DataFrame(run(name, seed, args.method) for seed in seeds)
        means = records.drop(columns=["case", "model", "seed"]).mean()
        print(f"{name:34}", *(f"{key} {mean:6.1%}  " for key, mean in means.items()), flush=True)


if __name__ == "__main__":
    main()
