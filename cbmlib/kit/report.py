"""The report: every notebook's own cells, run on the stored records, and gathered into one page."""

import base64
import os
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
from IPython import get_ipython
from IPython.core.inputtransformer2 import TransformerManager
from IPython.utils.capture import capture_output
from markdown_it import MarkdownIt
from matplotlib import pyplot
from matplotlib.figure import Figure

from cbmlib.kit.analysis.claims import RULE, VERDICTS, joined_from_parts
from cbmlib.kit.experiments.outputs import folder_apart, holds_committed_tables
from cbmlib.kit.experiments.request import Request, make_request
from cbmlib.kit.notebooks import (
    code_cells,
    experiment_names,
    find_experiment,
    notebook_file,
    notebook_parameters,
    targets_of_the_report,
)
from cbmlib.kit.reporting.captions import listed, protocol, provenance, seeds_and_hardware
from cbmlib.kit.reporting.files import markdown_prose, markdown_text, save_figure
from cbmlib.kit.reporting.saving import file_name
from cbmlib.kit.reporting.tables import verdicts_table
from cbmlib.kit.study import Study
from cbmlib.kit.support.bars import say
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.files import write_text
from cbmlib.kit.support.project import short_path

_INTRODUCTION = (
    "This checks Jarcă, Croitoru and Ionescu, “CBM: Curriculum by Masking”, ECAI 2024. CBM hides patches of "
    "each training image, more often those with strong gradients, and hides more of them as training goes "
    "on. Cutout hides one square. The recommended masker, or “ours”, is this kit's own variant of CBM. "
    "PSPD, progressive self-paced distillation, weights easy samples up and distils from the last epoch."
)
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Does CBM hold?</title><style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 1rem auto; padding: 0 1rem;
  color: #1a1a1a; background: #fff; overflow-wrap: break-word }
h2 { font-size: 1.2rem; margin-top: 2rem; padding-top: .7rem; border-top: 1px solid #ccc }
img { max-width: 100%; vertical-align: top } summary { cursor: pointer; color: #005a8d }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: 13px }
th, td { padding: .2rem .5rem; text-align: left; vertical-align: top; border-bottom: 1px solid #ddd }
</style></head><body>
BODY</body></html>
"""


def run_cells(path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Run a notebook's code in this process with these options, and return the names that it has set."""
    names: dict[str, Any] = {"__name__": "__main__", "get_ipython": get_ipython}
    parameters = notebook_parameters(path, options)
    try:
        for number, cell in enumerate(code_cells(path), 1):
            source = TransformerManager().transform_cell(cell["source"])
            exec(compile(source, f"{path}, code cell {number}", "exec"), names)
            if "parameters" in cell["tags"]:
                names |= parameters
    finally:
        pyplot.close("all")
    return names


def run_notebooks(profile: str | None = None, **options: Any) -> dict[str, Study]:
    """Run every notebook's cells on the stored runs, with no training, and return each one's study.

    The tables are whole, whatever narrows the options. With no profile, nothing is written.
    """
    request = make_request(profile or "cpu", **options)
    shared = {name: options.get(name) for name in ("results", "settings", "params", "fresh")}
    asked = dict.fromkeys(targets_of_the_report(request), shared)
    for name in asked.keys() & set(experiment_names()):
        experiment = find_experiment(name, request)
        own = [*request.own.arms, *map(str, request.regime_files.values())]
        if experiment.takes_own_arms and own and not request.own.experiment:
            asked[name] = shared | {
                "regimes": [*(getattr(arm, "name", arm) for arm in experiment.arms), *own]
            }
    if request.own.experiment:
        whole = {"models": None, "datasets": None} if request.own.experiment.datasets else {}
        asked[request.own.experiment.name] = options | whole | {"regimes": None, "search": False}
    studies = {}
    for name, given in asked.items():
        try:
            with capture_output():
                names = run_cells(
                    notebook_file(name), given | {"profile": profile, "train": False, "name": name}
                )
        except UserError as error:
            if not request.settings:
                raise
            # A setting such as `width` does not apply to every task, so those have no runs with it.
            warnings.warn(
                f"the report leaves out {name}, which cannot take these settings: {error}", stacklevel=2
            )
            continue
        if isinstance(study := names.get("study"), Study) and study.saved:
            studies[name] = study
    return studies


def all_verdicts(studies: dict[str, Study]) -> pd.DataFrame:
    """Return the verdicts that the notebooks reached. A claim that several of them share is judged whole."""
    found = [
        study.saved.verdicts for study in studies.values() if study.saved and study.saved.verdicts is not None
    ]
    verdicts = joined_from_parts(pd.concat(found))
    return verdicts[[not claim.aim for claim in verdicts.source]]


def findings(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Return the differences behind the claims that have a `finding`, for `plot_intervals`."""
    rows = []
    for verdict in verdicts[verdicts.setting == ""].itertuples():
        begun = [row for row in verdict.comparisons if row["n"] and verdict.source.finding]
        for row in begun:
            parts = [verdict.source.finding]
            parts += [row[name] for name in ("label", "setting") if len({other[name] for other in begun}) > 1]
            if len({other["baseline_label"] for other in begun}) > 1:
                parts.append(f"against {row['baseline_label']}")
            rows.append(
                row | {"label": listed(parts), "baseline_label": "", "setting": "", "published_on": "-"}
            )
    return (
        pd.DataFrame(rows)
        if rows
        else pd.DataFrame(columns=["n", "label", "baseline_label", "setting", "metric", "deciding"])
    )


def save_report(studies: dict[str, Study], verdicts: pd.DataFrame, figure: Figure) -> None:
    """Write the claims, the `figure` of the findings, `report.md` and the self-contained `report.html`."""
    first = next(iter(studies.values()))
    request = first.request
    if first.shows_only:
        return
    folder = _folder(request, studies)
    runs = pd.concat([study.saved.runs for study in studies.values() if study.saved])
    origin = f"Profile {request.profile.name}. {request.profile.note} {seeds_and_hardware(runs)}"
    rule = (
        RULE if request.profile.evidence else f"Runs of the {request.profile.name} profile give no verdict."
    )
    verdicts_table(verdicts, "Claims", rule).save(folder, "claims", origin)
    save_figure(
        figure,
        folder,
        "findings",
        f"Paired by seed, with 95% intervals. Blue is better, orange worse, grey undecided. {origin}",
    )

    opening = _opening(first, verdicts, origin, rule, folder)
    closing = _closing(request, studies, folder)
    for ending, is_whole in (("md", False), ("html", True)):
        sections = [_section(study, folder, is_whole) for study in studies.values()]
        text = "\n\n".join([*opening, *filter(None, sections), *closing]) + "\n"
        write_text(folder / f"report.{ending}", _as_html(text, folder) if is_whole else text)
        say(f"Wrote {short_path(folder / f'report.{ending}')}")


def _folder(request: Request, studies: dict[str, Study]) -> Path:
    """A report that shows other runs than the committed tables do, or the user's data, replaces none."""
    is_usual = all(
        study.saved and study.saved.folder == request.profile_folder and not study.design.experiment.is_own
        for study in studies.values()
    )
    if holds_committed_tables(request) and not (is_usual and not request.own.claims):
        return folder_apart(request, "report", (list(studies), request.settings))
    is_private = request.profile.evidence and any(study.design.on_own_data for study in studies.values())
    return request.profile_folder / "own" if is_private else request.profile_folder


def _opening(first: Study, verdicts: pd.DataFrame, origin: str, rule: str, folder: Path) -> list[str]:
    whole = verdicts[verdicts.setting == ""]
    main = listed(protocol(first.results_so_far()), " ")
    facts = [f"The main comparison: {main} Each table gives its own size.", origin]
    for opening, ours in (("The paper's claims", False), ("Further claims", True)):
        counts = Counter(row.verdict for row in whole.itertuples() if row.source.ours == ours)
        facts.append(f"{opening}: {listed(f'{counts[name]} {name}' for name in VERDICTS if counts[name])}.")
    is_begun = [any(row["n"] for row in comparisons) for comparisons in verdicts.comparisons]
    blocks = [
        f"# Does CBM hold? Report of the {first.request.profile.name} profile",
        _INTRODUCTION,
        _picture(folder / "findings.png", folder),
        "\n".join(f"- {markdown_prose(fact)}" for fact in facts),
        "## Every verdict",
        verdicts_table(verdicts[is_begun], "", f"A verdict holds at this scale alone. {rule}").markdown(),
    ]
    if untested := [claim for claim, begun in zip(verdicts.index, is_begun, strict=True) if not begun]:
        blocks.append("Nothing here tests these claims, so we do not know whether they hold:")
        blocks.append("\n".join(f"- “{markdown_text(claim)}”" for claim in untested))
    return blocks


def _section(study: Study, folder: Path, is_whole: bool) -> str:
    """The Markdown shows what is committed. With `is_whole`, all else follows in a fold."""
    saved, name = study.saved, study.design.name
    if not saved or not saved.exhibits or (saved.runs.status == "missing").all():
        return ""
    tables, parts = saved.exhibits.tables, [part for part, figure in saved.exhibits.figures.items() if figure]
    pictures = {part: _picture(saved.folder / f"{file_name(name, part)}.png", folder) for part in parts}
    main = [part for part in ("", "differences") if part in pictures][:1]
    blocks = [f"## {markdown_text(study.design.experiment.title)}"]
    if saved.verdicts is not None:
        blocks.append(
            "\n".join(
                f"- {markdown_text(claim)}: **{row.verdict}**" for claim, row in saved.verdicts.iterrows()
            )
        )
    blocks.append(tables[""].markdown(provenance(study.results_so_far(), saved.runs)).partition("\n\n")[2])
    blocks += [pictures[part] for part in main]
    if is_whole:
        more = [
            *(pictures[part] for part in parts if part not in main),
            *(t.markdown() for p, t in tables.items() if p),
        ]
        blocks += ["<details><summary>More plots, and the tests</summary>", *more, "</details>"]
    return "\n\n".join(blocks)


def _closing(request: Request, studies: dict[str, Study], folder: Path) -> list[str]:
    lacking = []
    for name, study in studies.items():
        runs, title = study.runs(), markdown_text(study.design.experiment.title)
        if to_go := (runs.status != "finished").sum():
            command = (
                "its own command"
                if study.design.experiment.is_own
                else f"`make {name} PROFILE={request.profile.name}`"
            )
            lacking.append(f"- {title}: {to_go} of {len(runs)} runs to go, by {command}")
    if request.profile.name != "paper":
        lacking.append(
            "- The paper's own size: `make table2 PROFILE=paper`, whose table is `results/paper/table2.md`"
        )
    method = [_picture(request.profile_folder / f"figure{number}.png", folder) for number in (1, 2)]
    return [
        "## What is not run",
        "\n".join(lacking) or "Every run is finished.",
        "## Figures 1 and 2: the method",
        *method,
    ]


def _picture(path: Path, folder: Path) -> str:
    return f"![{markdown_text(path.stem)}](<{os.path.relpath(path, folder)}>)" if path.is_file() else ""


def _as_html(markdown: str, folder: Path) -> str:
    def embedded(source: re.Match[str]) -> str:
        picture = (folder / unquote(source[1])).read_bytes()
        return f'<img src="data:image/png;base64,{base64.b64encode(picture).decode()}"'

    body = MarkdownIt("commonmark").enable("table").render(markdown)
    return _PAGE.replace("BODY", re.sub(r'<img src="([^"]+)"', embedded, body))
