"""Energy from RAPL, and counters from what `perf stat` or `likwid-perfctr` printed."""

import re
from pathlib import Path

_RAPL = Path("/sys/class/powercap")
_PERF = {"instructions": "cpu_instructions", "cycles": "cpu_cycles", "cpu-cycles": "cpu_cycles"}
_LIKWID = {
    "INSTR_RETIRED_ANY": ("cpu_instructions", 1), "RETIRED_INSTRUCTIONS": ("cpu_instructions", 1),
    "CPU_CLK_UNHALTED_CORE": ("cpu_cycles", 1), "CPU_CLOCKS_UNHALTED": ("cpu_cycles", 1),
    "DP [MFLOP/s]": ("flops_per_s", 1e6), "AVX DP [MFLOP/s]": ("vector_flops_per_s", 1e6),
    "Memory bandwidth [MBytes/s]": ("memory_bandwidth_bytes_per_s", 1e6),
}  # fmt: skip


class Rapl:
    """The processors' energy. Its counters wrap within minutes, so `look` must be called every few seconds."""

    def __init__(self, root: Path = _RAPL) -> None:
        self._root, self._microjoules = root, 0
        self._last = self._read()

    def _read(self) -> dict[Path, int]:
        try:
            zones = (
                zone for zone in self._root.glob("intel-rapl:*") if (zone / "name").read_text().startswith("package")
            )
            return {zone: int((zone / "energy_uj").read_text()) for zone in zones}
        except (OSError, ValueError):  # often only root may read them
            return {}

    def look(self) -> float | None:
        """Joules so far."""
        now = self._read()
        for zone in now.keys() & self._last.keys():
            wrapped = now[zone] < self._last[zone]
            self._microjoules += (
                now[zone] - self._last[zone] + (int((zone / "max_energy_range_uj").read_text()) if wrapped else 0)
            )
        self._last = now
        return self._microjoules / 1e6 or None


def printed(output: str) -> dict[str, float | str]:
    found: dict[str, float | str] = {}
    for count, event in re.findall(r"(?m)^ *(\d[\d,.' \u202f]*?)(?: +|,,)([\w-]+)(?::\w+)?(?=[ ,]|$)", output):
        if event in _PERF:
            found[_PERF[event]] = float(re.sub(r"\D", "", count)[:20])
    for line in output.splitlines():
        name, *cells = (cell.strip() for cell in line.strip().strip("|").split("|"))
        if (stem := name.removesuffix(" STAT")) in _LIKWID:
            # A STAT row begins with the sum over threads; the plain one lists each.
            numbers = [float(cell) for cell in cells if re.fullmatch(r"\d{1,20}(\.\d*)?(e[+-]?\d\d?)?", cell)]
            column, factor = _LIKWID[stem]
            found |= {column: factor * (sum(numbers) if stem == name else numbers[0])} if numbers else {}
    return found | ({"flop_precision": "double"} if "flops_per_s" in found else {})
