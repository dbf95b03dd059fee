"""Registers the built-in detectors. The entry point group `herdlab.detectors` loads it."""

from functools import partial

from herdlab.detect.baselines.granger import GrangerDetector
from herdlab.detect.baselines.registry import BASELINES, BaselineDetector
from herdlab.detect.cusum import PaperDetector
from herdlab.detect.factory import DETECTORS
from herdlab.detect.imitation.detector import CurvatureDetector, ImitationDetector

DETECTORS.add("rising", ImitationDetector)
DETECTORS.add("curvature", CurvatureDetector)
DETECTORS.add("paper", PaperDetector)
DETECTORS.add("granger", GrangerDetector)
for name in BASELINES:
    factory = partial(BaselineDetector, name)
    # The registry reports a name clash by module.
    factory.__module__ = __name__
    DETECTORS.add(name, factory)
