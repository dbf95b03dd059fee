"""The command line shows what it read, and its advice can be pasted."""

import json
import re
import shlex
import subprocess
import sys

from helpers.trade_exports import EXPORTS, TRADE_COUNT, TRADES


def run_command(*arguments):
    command = [sys.executable, "-m", "herdlab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_suggested_command_and_exclusion_can_be_pasted(write_file):
    frame = EXPORTS["ARK daily trades"].build_frame().rename(columns={"fund": "Who's it"})
    frame.loc[:79, "Who's it"] = "Acme Capital Ltd"
    path = write_file(frame.drop(columns="cusip").to_csv(index=False), "my trades.csv")
    refusal = run_command("analyze", path, "--json")
    assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1)

    program, *arguments = shlex.split(re.search("`(.*)`", refusal.stderr)[1])
    assert program == "herdlab"
    result = json.loads(run_command(*arguments).stdout)
    buy_count = sum(trade.side > 0 for trade in TRADES)
    assert result["input"] == {
        "row_count": TRADE_COUNT,
        "trader_count": frame["Who's it"].nunique(),
        "asset_count": 3,
        "buy_count": buy_count,
        "sell_count": TRADE_COUNT - buy_count,
    }
    [warning] = result["method"]["source"]["reading"]["warnings"]
    assert "--exclude 'Acme Capital Ltd'" in warning
