from pathlib import Path

import pandas as pd

import herdlab
from herdlab.analysis.source_detection import find_analysis_path
from herdlab.tables.tape import read_tape

ROOT = Path(__file__).parents[2]


def test_a_json_file_is_an_analysis_only_by_its_content(tmp_path):
    saved, tape = ROOT / "tests" / "fixtures" / "analysis-1.json", tmp_path / "tape.json"
    pd.read_csv(ROOT / "examples" / "data" / "trades.csv").to_json(tape, orient="records")
    assert (find_analysis_path(saved), find_analysis_path(tape)) == (saved, None)
    assert herdlab.Report(tape, flow=False).to_dict()["input"]["row_count"] == 3477


def test_the_asset_of_an_nft_trade_is_the_collection_and_not_the_venue():
    rows = [
        (step, f"buyer {step % 4}", f"seller {step % 3}", "XYZ"[step % 3], "AB"[step % 2])
        for step in range(60)
    ]
    trades = pd.DataFrame(rows, columns=["step", "Buyer", "Seller", "NFT", "Market"])
    assert sorted(read_tape(trades).assets) == ["X", "Y", "Z"]
