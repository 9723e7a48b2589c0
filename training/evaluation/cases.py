"""One method on one pair. Each result has its own file, so an interruption loses none."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from training.data.pairs import Pair, compute_digest
from training.evaluation.methods import Method, get_case_id
from unislider_core.storage.files import write_json

type Result = dict[str, Any]

RESULT_VERSION = 3  # increment when a method or a metric changes, so that stored results are computed again


@dataclass(frozen=True)
class Case:
    method: Method
    pair: Pair
    is_judged: bool
    path: Path

    @classmethod
    def create(cls, method: Method, pair: Pair, is_judged: bool, directory: Path) -> Self:
        """Name the result by a digest that covers the adapter or frame files, so that a change invalidates it."""
        file_stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in method.list_files(pair)]
        name = compute_digest(RESULT_VERSION, method.text, file_stats, pair.key, pair.row, is_judged)
        return cls(method, pair, is_judged, directory / "cases" / f"{name}.json")

    def is_finished(self) -> bool:
        """Return whether a result is stored. A failed case, or one whose file is damaged, is evaluated again."""
        try:
            return self.read_result()["status"] != "failed"
        except (FileNotFoundError, ValueError):
            return False

    def write_result(self, status: str = "ok", cause: str = "", **measurements: Any) -> None:
        labels = {"method": self.method.text, "case": get_case_id(self.pair)}
        labels |= {"category": self.pair.row.get("category", "other"), "instruction": self.pair.instruction}
        write_json(self.path, {**labels, "status": status, "cause": cause, "scores": {}, **measurements})

    def read_result(self) -> Result:
        return {key: value for key, value in json.loads(self.path.read_bytes()).items() if key != "previews"}

    def read_previews(self) -> list[str]:
        return json.loads(self.path.read_bytes())["previews"]
