"""Cont's stylized facts on the scenario `realistic` and on real bars. Prints a Markdown table.

python benchmarks/errors/stylized_facts.py [BARS.csv ...]    # files with `close` and `volume`
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from herdlab.diagnostics.stylized_facts import check_stylized_facts
from herdlab.studies.calibration import build_scenario, simulate_series

SEEDS = range(8001, 8021)
"""No parameter was chosen on these."""
STEP_COUNT = 17_520


def check_file(path):
    bars = pd.read_csv(path)
    return check_stylized_facts(np.diff(np.log(bars["close"])), bars["volume"].to_numpy()[1:])


def main():
    scenario = build_scenario({}, STEP_COUNT)
    runs = [check_stylized_facts(*simulate_series(scenario | {"seed": seed})) for seed in SEEDS]
    files = {Path(path).stem: check_file(path) for path in sys.argv[1:]}
    print("| Fact | Statistic | Passes if | Median | Seeds |", *(f"{name} |" for name in files))
    print("|---" * (5 + len(files)) + "|")
    for index, tests in enumerate(zip(*runs, strict=True)):
        name, statistic, _, low, high = tests[0]
        limits = [(">", low), ("<", high)]
        cells = [
            name,
            statistic,
            ", ".join(f"{sign} {limit:.3g}" for sign, limit in limits if np.isfinite(limit)),
            f"{np.nanmedian([test.value for test in tests]):.3g}",
            f"{sum(test.passed for test in tests)}/{len(tests)}",
            *(
                f"{f[index].value:.3g}{'' if f[index].passed else ' (fails)'}"
                for f in files.values()
            ),
        ]
        print(f"| {' | '.join(cells)} |")
    print("Facts met on each seed:", [sum(test.passed for test in tests) for tests in runs])


if __name__ == "__main__":
    main()
