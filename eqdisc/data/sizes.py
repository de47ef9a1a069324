"""When a table is too small, when it counts as large, and how large its sample and its parts are."""

# A curve and its noise take three numbers, and fewer rows than twice that cannot test them.
MIN_ROWS = 6
# A term that these rows cannot show gains under about 0.0002 nats a row, which no score would.
SAMPLE_ROWS = 100_000
# A wide table's sample has fewer rows, to stay within this many cells (128 MB), but no fewer than the Sobol
# indices and the vertical weights use.
_SAMPLE_CELLS, _MIN_ROWS = 16_000_000, 30_000
# A sample grows until it has this many rows of a rare event, within twice its usual cells.
_EVENTS = 5000
# Enough to hide the cost of each column of each part, and little memory (64 MB).
PART_ROWS, _PART_CELLS = 2**18, 2**23


def sample_rows(columns: int, event_rate: float = 1.0) -> float:
    """Return how many rows to keep in memory, where the events that matter are this share of the rows."""
    max_rows = max(_SAMPLE_CELLS / max(columns, 1), _MIN_ROWS)
    return max(min(SAMPLE_ROWS, max_rows), min(_EVENTS / event_rate, 2 * max_rows))


def is_large(rows: int, columns: int) -> bool:
    """Say whether a table has more rows than its sample would."""
    return rows > sample_rows(columns)


def part_rows(columns: int) -> int:
    """Return how many rows a part has."""
    return min(PART_ROWS, _PART_CELLS // max(columns, 1))
