"""Energy from the processors' own meters."""

from pathlib import Path

_RAPL = Path("/sys/class/powercap")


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
