"""The `vicsek` study: does curvature separate ordered from disordered flocks?"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from herdlab.core import confidence_intervals as ci
from herdlab.core.array_types import BoolArray, FloatArray
from herdlab.detect.order_parameter import find_onset_index
from herdlab.geometry.curvatures import curvature
from herdlab.geometry.similarity import nearest_graph
from herdlab.studies.beds import vicsek
from herdlab.studies.config import StudyConfig
from herdlab.studies.detection.evaluation import compute_auroc
from herdlab.studies.result import Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WINDOW, NEIGHBOUR_COUNT = 50, 10
PAPER_AUROC = 0.99
PAPER_CURVATURE = {vicsek.NOISE_LEVELS[0]: 0.08, vicsek.NOISE_LEVELS[-1]: -0.26}


class FlockSeries(NamedTuple):
    """The mean curvature and polarisation of one run, each of shape (snapshot_count,)."""

    curvature: FloatArray
    polarisation: FloatArray
    has_onset: bool


def _run_job(job: tuple[float, int]) -> FlockSeries:
    headings, curvatures = vicsek.simulate_headings(*job), []
    for window in headings.reshape(-1, WINDOW, vicsek.PARTICLE_COUNT):
        graph = nearest_graph(np.vstack([np.cos(window), np.sin(window)]), NEIGHBOUR_COUNT)
        curvatures.append(curvature(graph, threads=1).mean)
    polarisation = vicsek.compute_polarisation(headings)
    has_onset = find_onset_index(polarisation) is not None
    return FlockSeries(np.array(curvatures), polarisation.reshape(-1, WINDOW).mean(1), has_onset)


def run_study(config: StudyConfig) -> Study:
    seeds = range(10_000 * config.seed, 10_000 * config.seed + (2 if config.quick else 20))
    jobs = [(noise, seed) for noise in vicsek.NOISE_LEVELS for seed in seeds]
    results = config.run_jobs(_run_job, {job: job for job in jobs})
    by_noise = {noise: [results[noise, seed] for seed in seeds] for noise in vicsek.NOISE_LEVELS}
    curvatures, polarisations, has_onset = map(np.array, zip(*results.values(), strict=True))
    means, low_noise = curvatures.mean(axis=1), np.array(jobs)[:, 0] < vicsek.CRITICAL_NOISE

    classifiers = (
        ("mean curvature", "runs that reach an onset", means, has_onset, PAPER_AUROC),
        ("mean curvature", f"noise below {vicsek.CRITICAL_NOISE}", means, low_noise, PAPER_AUROC),
        ("first snapshot's curvature", "an onset", curvatures[:, 0], has_onset, None),
        ("first snapshot's polarisation", "an onset", polarisations[:, 0], has_onset, None),
    )
    rows = [
        build_row(f"{score_name}: AUROC for {label_name}", _estimate_auroc(scores, labels), paper)
        for score_name, label_name, scores, labels, paper in classifiers
    ]
    for noise, runs in by_noise.items():
        mean_curvature = ci.estimate_mean([run.curvature.mean() for run in runs])
        final_polarisation = ci.estimate_mean([run.polarisation[-1] for run in runs])
        onset_rate = ci.estimate_rate([run.has_onset for run in runs])
        rows += [
            build_row(f"noise {noise}: mean curvature", mean_curvature, PAPER_CURVATURE.get(noise)),
            build_row(f"noise {noise}: last polarisation", final_polarisation),
            build_row(f"noise {noise}: runs that reach an onset", onset_rate),
        ]
    notes = [
        f"{vicsek.PARTICLE_COUNT} particles, {vicsek.STEP_COUNT:,} steps, {len(seeds)} seeds per "
        f"noise level. Speed {vicsek.SPEED}, radius {vicsek.RADIUS} and density {vicsek.DENSITY} "
        "are not from the paper.",
        f"Every {WINDOW} steps, each particle is linked to the {NEIGHBOUR_COUNT} with the most "
        "similar headings. The paper's labelling of runs is not known, so two are reported.",
    ]
    title = "Curvature in a Vicsek flock"
    return Study(title, rows, notes, lambda figure: _draw_figure(figure, by_noise))


def _estimate_auroc(scores: FloatArray, labels: BoolArray) -> ci.Estimate | None:
    if labels.all() or not labels.any():
        return None
    resamples = ci.draw_resamples(scores[labels], scores[~labels])
    return ci.estimate_from_resamples(compute_auroc(*resamples))


def _draw_figure(figure: "Figure", by_noise: dict[float, list[FlockSeries]]) -> None:
    time_axes, run_axes = figure.subplots(1, 2)
    for noise, runs in by_noise.items():
        curvatures = np.array([run.curvature for run in runs])
        steps = WINDOW * np.arange(1, curvatures.shape[1] + 1)
        time_axes.plot(steps, curvatures.mean(axis=0), label=f"noise {noise}")
        run_axes.plot([run.polarisation.mean() for run in runs], curvatures.mean(axis=1), "o", ms=4)
    time_axes.set(title="Over time", xlabel="step", ylabel="mean curvature")
    run_axes.set(title="Each run", xlabel="mean polarisation", ylabel="mean curvature")
    time_axes.legend()
