"""The `groups` study."""

from helpers.study_checks import check_study_outputs

import herdlab
from herdlab.studies.detection import groups


def test_rows_compare_the_methods_on_planted_and_null_models(monkeypatch, tmp_path):
    planted, null = "dense, group and factor", "market-wide factor"
    monkeypatch.setattr(groups, "PLANTED_MODELS", {planted: groups.PLANTED_MODELS[planted]})
    monkeypatch.setattr(groups, "NULL_MODELS", {null: groups.NULL_MODELS[null]})
    measured = check_study_outputs(herdlab.study("groups", quick=True, workers=1), tmp_path)
    assert measured[f"{planted}: F1 of scan"] > 0.8 > measured[f"{planted}: F1 of hierarchical"]
    assert measured[f"null, {null}: tapes with a group by scan"] == 0
    assert measured[f"null, {null}: tapes with a group by validated-network"] == 1
