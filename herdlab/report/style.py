"""The colours of the page and the figures. All are distinguishable with colour blindness."""

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN = "#0072B2", "#E69F00", "#009E73"
PINK, SKY, RED = "#CC79A7", "#56B4E9", "#D55E00"
BLACK, GREY = "#1d2329", "#7d8791"

COLOR_CYCLE = (BLUE, RED, GREEN, PINK, ORANGE, SKY, "#000000")
"""For any number of series of equal rank."""
SERIES = (BLACK, GREEN, PINK, SKY)
"""The lines of one panel."""
COMPARED = (BLACK, PINK)
"""The two inputs of a comparison."""
MARKS = {"alarm": RED, "onset": BLACK, "event": GREY}

ACTIONS = {
    "no decision": "#ffffff",
    "sell": ORANGE,
    "hold": "#e9ecef",
    "buy": BLUE,
    "failed": "#000000",
}
"""In the order of the raster's codes."""

CURVATURE = ("#7b32a8", "#c4c8cc", "#3f7d20")
"""Negative, zero and positive. The hues differ from those of buys and sells."""
CURVATURE_LIMIT = 0.5
