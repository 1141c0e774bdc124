"""Adds the committed records to the wheel. `force-include` would take checkpoints and private records too."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from pathspec import GitIgnoreSpec


class CommittedRecords(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, "results/cpu")
        # The kit names the records of a user's own data here.
        listed = folder / ".gitignore"
        private = GitIgnoreSpec.from_lines(listed.read_text("utf-8").splitlines() if listed.exists() else [])
        for path in [*folder.glob("runs/*.json"), *folder.glob("robustness/*.json")]:
            name = path.relative_to(folder).as_posix()
            if not private.match_file(name):
                build_data["force_include"][str(path)] = f"cbmlib/_kit/results/cpu/{name}"
