"""Checks on a study's outputs, and access to the data that its figure plots."""

import json

import numpy as np
from matplotlib.image import imread


def check_study_outputs(study, tmp_path):
    """Check the JSON, the table and the saved image. Return the measured values by row name."""
    json.dumps(study.to_dict(), allow_nan=False)
    assert study.table.index.is_unique
    pixels = imread(study.save_figure(tmp_path / "figure.png"))[..., :3]
    # Text and frames are grey, so only plotted data gives colored pixels.
    assert (np.ptp(pixels, axis=2) > 0.3).sum() > 100
    return study.table["measured"]


def get_plotted_points(axes, label):
    """Return the x and y values of the line or error bars that `label` names in the legend."""
    handles, labels = axes.get_legend_handles_labels()
    handle = handles[labels.index(label)]
    line = handle.lines[0] if hasattr(handle, "lines") else handle
    return line.get_xydata().T
