"""The results of a race as Markdown tables and as a chart."""

import math
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

OURS = "dodiff"


@dataclass
class Result:
    name: str
    times: dict[str, list[float]]
    """Each runner's median in each round, in ms."""
    starts: dict[str, dict[str, float]]
    """Each runner's load_ms, cold_ms and peak_memory_mb."""
    one_thread: list[float] = field(default_factory=list)

    def fastest_peer(self) -> str:
        return min(self.times.keys() - {OURS}, key=lambda peer: median(self.times[peer]))

    def over_ours(self, times: list[float]) -> list[float]:
        return [theirs / ours for theirs, ours in zip(times, self.times[OURS], strict=True)]

    def ratios(self) -> list[float]:
        return self.over_ours(self.times[self.fastest_peer()])

    def ratio(self) -> float:
        return median(self.ratios())


def cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def table(titles: list[str], rows: list[list[Any]]) -> str:
    return "".join(f"| {' | '.join(map(cell, row))} |\n" for row in [titles, ["---"] * len(titles), *rows])


def speed_table(results: list[Result]) -> str:
    runners = list(dict.fromkeys(runner for result in results for runner in result.times))
    rows = [
        [
            f"`{result.name}`",
            *(median(result.times[runner]) if runner in result.times else "" for runner in runners),
            f"**{result.ratio():.2f}** ({min(result.ratios()):.2f} to {max(result.ratios()):.2f})",
            median(result.over_ours(result.one_thread)),
        ]
        for result in results
    ]
    mean = geometric_mean(result.ratio() for result in results)
    rows.append(["Geometric mean", *[""] * len(runners), f"**{mean:.2f}**", ""])
    return table(["Workload", *runners, "Fastest peer over dodiff", "One thread over all"], rows)


def start_table(results: list[Result]) -> str:
    columns = {OURS: "cold_ms", "torch.compile": "cold_ms", "JAX": "cold_ms", "ONNX Runtime": "load_ms"}
    rows = [
        [
            f"`{result.name}`",
            *(result.starts.get(runner, {}).get(figure, "") for runner, figure in columns.items()),
            *(result.starts[runner]["peak_memory_mb"] for runner in (OURS, result.fastest_peer())),
        ]
        for result in results
    ]
    return table(["Workload", *(f"{runner}, ms" for runner in columns), "dodiff, MB", "Fastest peer, MB"], rows)


def chart(results: list[Result]) -> str:
    """Bars on a logarithmic axis, from a tie to each ratio, with the range of the rounds."""
    left, right, top, row = 150, 560, 40, 24
    ratios = [1.0] + [ratio for result in results for ratio in result.ratios()]
    low, high = math.floor(math.log2(min(ratios))), math.floor(math.log2(max(ratios))) + 1
    bottom = top + row * len(results)

    def x(ratio: float) -> float:
        return round(left + (right - left) * (math.log2(ratio) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {bottom + 28}" width="720" font-size="13" '
        'font-family="sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="22" font-weight="bold">The fastest peer\'s time over dodiff\'s</text>',
    ]
    for tick in (2.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 17}" text-anchor="middle">{tick:g}</text>')
    for index, result in enumerate(results):
        y, ratio, ends = top + row * index + row // 2, result.ratio(), (min(result.ratios()), max(result.ratios()))
        colour = "#4c8fd6" if ratio >= 1 else "#d66a4c"
        parts.append(f'<text x="{left - 10}" y="{y + 4}" text-anchor="end">{result.name}</text>')
        parts.append(f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="16"/>')
        parts.append(f'<path d="M{x(ends[0])} {y}H{x(ends[1])}" stroke="black"/>')
        parts.append(f'<text x="{x(max(1, ends[1])) + 6}" y="{y + 4}">{ratio:.2f}, {result.fastest_peer()}</text>')
    return "\n".join([*parts, "</svg>\n"])
