import networkx as nx
import numpy as np
import pytest
from helpers.study_checks import check_study_outputs

import herdlab
from herdlab.studies.counterfactuals import attribution, containment


def test_attribution_names_the_planted_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(attribution, "CAUSES", {"rule-based": ["headlines"], "LLM": ["price"]})
    measured = check_study_outputs(herdlab.study("attribution", quick=True, workers=1), tmp_path)
    assert measured["rule-based, headlines: explain names it"] == 1
    assert measured["LLM, price: explain names it"] == 1
    assert measured["LLM, price: the analysis names it"] == 0


def test_containment_pairs_each_action_with_no_action(tmp_path, monkeypatch):
    monkeypatch.setattr(containment, "NETWORKS", {"blocks": containment.NETWORKS["blocks"]})
    monkeypatch.setattr(containment, "CRITERIA", ("random", "curvature"))
    monkeypatch.setattr(containment, "BUDGETS", {"silence": 48, "cut": 1000})
    measured = check_study_outputs(herdlab.study("containment", quick=True, workers=1), tmp_path)
    herd_size = measured["blocks, no action: herd size"]
    change = measured["blocks, silence by random: change in herd size"]
    # The mean absolute imbalance of 48 independent traders, each active with probability 2/3.
    assert herd_size + change == pytest.approx(np.sqrt(2 / np.pi * 2 / 3 / 48), abs=0.02)
    assert measured["blocks, cut by curvature: change in herd size"] == change


def test_scores_find_the_bridge_and_the_leader():
    links, rng = np.array(nx.barbell_graph(5, 0).edges), np.random.default_rng(0)
    sides = rng.integers(-1, 2, (200, 10))
    sides[1:, [0, 1]] = sides[:-1, [2]]
    scores = containment.compute_scores(links, sides, rng)
    for criterion in ("curvature", "betweenness", "degree"):
        assert links[scores["cut", criterion].argmax()].tolist() == [4, 5]
        assert scores["silence", criterion].argmax() in (4, 5)
    assert scores["silence", "influence"].argmax() == 2
    assert 2 in links[scores["cut", "influence"].argmax()]
