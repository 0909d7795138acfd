"""Prints results as Markdown."""

from statistics import median


def seconds(times):
    """Two cells: the median of some times, and their range."""
    return f"{median(times):.2f} s", f"{min(times):.2f} to {max(times):.2f}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
