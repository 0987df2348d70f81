"""Draw the manual's diagrams: ``python docs/diagrams.py``."""

from pathlib import Path

import matplotlib.pyplot as plt

GREY, BLUE, ORANGE = "#eeeeee", "#cfe2f3", "#fde0c5"


def canvas(width, height):
    ax = plt.figure(figsize=(width, height)).add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, width), ylim=(0, height))
    ax.axis("off")
    return ax


def save(ax, name):
    ax.figure.savefig(Path(__file__).parent / "images" / f"{name}.png", dpi=85)


def flow(name, width, boxes, arrows):
    """`boxes` has each one's place, colour and text. An arrow is the letters of two boxes."""
    ax, frames = canvas(width, 2.6), {}
    for key, (x, y, colour, text) in boxes.items():
        style = {"boxstyle": "round,pad=0.5", "fc": colour, "ec": "0.4"}
        frames[key] = ax.text(x, y, text, ha="center", va="center", bbox=style).get_bbox_patch()
    for start, end in arrows.split():
        style = {"arrowstyle": "->", "patchA": frames[start], "patchB": frames[end], "color": "0.3"}
        ax.annotate("", boxes[end][:2], boxes[start][:2], arrowprops=style)
    save(ax, name)


def levels():
    ax = canvas(9, 2.9)
    titles = ["16 tokens, in order of time", "level 1: within a row", "level 2: within a column"]
    for panel, title in enumerate(titles):
        left = 0.75 + 3 * panel
        ax.text(left + 0.75, 2.65, title, ha="center")
        for token in range(16):
            row, column = divmod(token, 4)
            is_read = (False, row == 1, column == 2)[panel]
            colour = ORANGE if token == 6 and panel else BLUE if is_read else GREY
            style = {"boxstyle": "square,pad=0.45", "fc": colour, "ec": "0.4"}
            place = left + 0.5 * column, 2.15 - 0.5 * row
            ax.text(*place, f"{token + 1:02}", ha="center", va="center", bbox=style)
    ax.text(6, 0.12, "Token 7 attends to the blue ones, and through them to all.", ha="center")
    save(ax, "krontime")


model = {
    "x": (0.6, 1.3, GREY, "a case"),
    "s": (2.1, 1.3, GREY, "screen, scale,\nbridge gaps"),
    "t": (4.0, 2.05, ORANGE, "tokens"),
    "n": (5.9, 2.05, ORANGE, "Transformer:\nGTN or KronTime"),
    "v": (4.0, 0.55, BLUE, "views: spectra,\ntexture, outline…"),
    "r": (5.9, 0.55, BLUE, "a ridge regression\nfor each view"),
    "w": (7.8, 1.3, GREY, "weights from\nheld-out cases"),
    "p": (9.7, 1.3, GREY, "probabilities,\nsets, intervals"),
}
towers = {
    "x": (0.6, 1.3, GREY, "a case"),
    "c": (2.3, 2.05, BLUE, "a token for\neach channel"),
    "a": (4.3, 2.05, BLUE, "attention\nacross channels"),
    "s": (2.3, 0.55, ORANGE, "a token for\neach patch of steps"),
    "b": (4.3, 0.55, ORANGE, "attention\nacross time"),
    "g": (6.3, 1.3, GREY, "a gate weighs\nthe two towers"),
    "o": (8.0, 1.3, GREY, "outputs"),
}
flow("model", 10.6, model, "xs st tn sv vr nw rw wp")
flow("gtn", 8.7, towers, "xc ca xs sb ag bg go")
levels()
