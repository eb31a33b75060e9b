"""usage: chart.py RESULTS_DIR OUT.svg. Draws the main races of the last `./dev bench peers`."""

from __future__ import annotations

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from races import FLOOR, OURS, kept_races

ROWS = [
    ["Reduce-scatter, 64 MiB, 2 ranks", "All-gather, 64 MiB, 2 ranks"],
    ["A whole step, stage 2", "A whole step, stage 3"],
    ["Idle pass, disk", "Pass that evaluates, disk"],
    ["Big delete, memory", "Big delete, disk"],
]
COLOURS = {OURS: "#1565c0", "derail over TCP": "#90b8e6", FLOOR: "#d0d0d0"}
PEER_COLOUR = "#757575"


def main(results: Path, out: Path) -> None:
    races = kept_races(results)
    missing = [title for row in ROWS for title in row if title not in races]
    if missing:
        sys.exit(f"{results} has no figures for '{missing[0]}'. Run `./dev bench peers` first.")
    # So that the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "derail", "font.size": 9})
    figure = Figure(figsize=(9.5, 6), layout="constrained")
    figure.suptitle("Milliseconds; shorter is better")
    for title, axes in figure.subplot_mosaic(ROWS).items():
        race = races[title]
        colours = [COLOURS.get(name, PEER_COLOUR) for name in race]
        bars = axes.barh(list(race), list(race.values()), color=colours)
        axes.bar_label(bars, fmt=lambda ms: f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}", padding=3)
        axes.set_title(title, loc="left", fontweight="bold", fontsize=9)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(out, metadata={"Date": None, "Creator": None} if out.suffix == ".svg" else None)
    print(f"drew {out}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
