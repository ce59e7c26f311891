"""The Markdown table of results, printed row by row so that a long run shows its progress."""

from statistics import geometric_mean

_COLUMN_NAMES = ("Work", "Bregma", "Peer", "Ratio", "Target", "Met", "Quality")


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


class ResultTable:
    def __init__(self) -> None:
        self.met_count = self.missed_count = 0
        self._pending_heading = ""
        self._speedups: list[float] = []

    def start_section(self, title: str) -> None:
        """Start a table under `title`. Its heading is printed with its first row."""
        self._pending_heading = (
            f"\n### {title}\n\n| {' | '.join(_COLUMN_NAMES)} |\n|{'---|' * len(_COLUMN_NAMES)}\n"
        )

    def end_section(self) -> None:
        """Print the geometric mean of the section's speedups, if it has any."""
        if self._speedups:
            mean = geometric_mean(self._speedups)
            print(f"\nThe geometric mean of these {len(self._speedups)} ratios is {mean:.2f}×.")
        self._speedups = []

    def add_row(
        self,
        case_name: str,
        bregma_result: str,
        peer_result: str = "",
        speedup: float | None = None,
        target: str = "",
        is_met: bool | None = None,
        quality: str = "",
    ) -> None:
        """Print one row, and count its target as met or missed unless `is_met` is None."""
        status = ""
        if is_met is not None:
            status = "met" if is_met else "**missed**"
            self.met_count += bool(is_met)
            self.missed_count += not is_met
        if speedup is not None:
            self._speedups.append(speedup)
        cells = (
            case_name,
            bregma_result,
            peer_result,
            "" if speedup is None else f"{speedup:.2f}×",
            target,
            status,
        )
        print(f"{self._pending_heading}| {' | '.join(cells)} | {quality} |", flush=True)
        self._pending_heading = ""
