"""What the displays share."""

from typing import Any

# Dollar signs and underscores in a name that the user chose are not mathematics.
PLAIN_TEXT = {"parse_math": False, "usetex": False}


def axes(ax: Any) -> Any:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib.") from error
    return pyplot.subplots(layout="constrained")[1]


def add_legend(ax: Any, artists: list[Any]) -> None:
    """Name the artists by their labels, as plain text."""
    labels = [artist.get_label() for artist in artists]
    for text in ax.legend(artists, labels).get_texts():
        text.set(**PLAIN_TEXT)
