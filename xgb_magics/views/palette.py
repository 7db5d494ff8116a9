"""Okabe and Ito's colours, which stay apart under colour blindness and show on light and dark alike."""

BLUE, SKY, ORANGE, GREEN, PINK, RED, GREY = "#1f83c4", "#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#8c8c8c"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY, "#b8ad1f")
SETS = {"train": BLUE, "valid": ORANGE}
MEANS = {"predicted": BLUE, "observed": ORANGE}
PHASES = {"waiting": GREY, "loading": SKY, "building": ORANGE, "boosting": BLUE, "evaluating": PINK}
PHASE_NAMES = {"building": "building the matrix", "evaluating": "final metrics"}
# Heat maps paint their own background, so that their numbers can be dark in any theme.
HEAT, INK = [[0, "#eef5fa"], [1, SKY]], "#1a1a1a"
