"""The paper's detector on both graph presets: on independent traders, and on a forming herd.

python benchmarks/errors/paper_rule.py
"""

import sys
from pathlib import Path

import numpy as np
from alarm import format_rate, print_row

import herdlab
from herdlab.studies.detection.score_series import compute_f1

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from helpers.synthetic_actions import INDEPENDENT_GENERATORS, as_tape, generate_herding_sides

STEP_COUNT, TRADER_COUNT, CHANGE_STEP, RAMP_STEPS = 2000, 66, 800, 800
HERD = range(30)
# The paper's graph is complete for some generators, which makes it slow.
SEED_COUNTS = {"default": 20, "paper": 8}


def analyze_tapes(tapes, preset):
    options = {"graph": "excess", "lengths": "hops"} if preset == "default" else {}
    return [
        herdlab.analyze(tape, preset=preset, detector="paper", threads=1, **options)
        for tape in tapes[: SEED_COUNTS[preset]]
    ]


def main(seeds):
    print_row("Traders", "Graph", "Pairs linked", "Runs with an alarm", "Runs ending with a herd")
    for name, generate in INDEPENDENT_GENERATORS.items():
        rngs = map(np.random.default_rng, seeds)
        tapes = [as_tape(generate(rng, STEP_COUNT, TRADER_COUNT)) for rng in rngs]
        for preset in SEED_COUNTS:
            analyses = analyze_tapes(tapes, preset)
            density = np.mean([analysis.signals["edge_density"].mean() for analysis in analyses])
            alarm_rate = format_rate([analysis.alarm is not None for analysis in analyses])
            herd_rate = format_rate([bool(analysis.members()) for analysis in analyses])
            print_row(name, preset, f"{density:.1%}", alarm_rate, herd_rate)

    print_row("Graph", "Alarm before the change", "Alarm after it", "F1 of the last herd")
    arguments = (STEP_COUNT, TRADER_COUNT, [HERD], CHANGE_STEP, RAMP_STEPS)
    tapes = [as_tape(generate_herding_sides(*arguments, seed=seed)) for seed in seeds]
    for preset in SEED_COUNTS:
        analyses = analyze_tapes(tapes, preset)
        before = format_rate([any(x.step < CHANGE_STEP for x in a.alarms) for a in analyses])
        after = format_rate([any(x.step >= CHANGE_STEP for x in a.alarms) for a in analyses])
        herds = [[int(name[1:]) for name in next(iter(a.members()), [])] for a in analyses]
        scores = [compute_f1(herd, HERD) for herd in herds]
        print_row(preset, before, after, f"{np.mean(scores):.3f} (min {min(scores):.2f})")


if __name__ == "__main__":
    main(range(1000, 1000 + max(SEED_COUNTS.values())))
