"""The report: every table, figure and claim of a profile, from its records alone."""

import base64
import re
from pathlib import Path

from markdown_it import MarkdownIt

from cbmlib.kit.data.images import open_image
from cbmlib.kit.data.offline import sample_photographs
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results, with_stored_pairs
from cbmlib.kit.experiments.params import load_experiments
from cbmlib.kit.experiments.request import Request
from cbmlib.kit.experiments.results import Results
from cbmlib.kit.reporting import method_plots, tables
from cbmlib.kit.reporting.claims import claims_table, comparisons_table, judge
from cbmlib.kit.reporting.exhibits import exhibits as exhibits
from cbmlib.kit.reporting.formats import Table, markdown_text
from cbmlib.kit.reporting.settings_tables import hyperparameter_table
from cbmlib.kit.reporting.style import Plot
from cbmlib.kit.store.folder import Store
from cbmlib.kit.support.files import write_text

_GALLERIES = ("figure6", "figure7")
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>cbmlib report</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }}
table {{ border-collapse: collapse; display: block; overflow-x: auto; font-size: 14px }}
th, td {{ padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #ddd }}
th {{ border-bottom: 2px solid #222 }} table + p {{ font-size: 13px; color: #555 }}
img {{ max-width: 100%; zoom: .7 }} h2 {{ margin-top: 2.5rem }}
</style></head><body>
{body}</body></html>
"""


def gather(request: Request) -> list[Results]:
    """Return every experiment on the known data sets, with whatever the store holds for it."""
    records = list(Store(request.output / "runs").everything())
    designs = [
        make_design(name, request) for name, experiment in load_experiments().items() if experiment.datasets
    ]
    return [stored_results(with_stored_pairs(design, records), records) for design in designs]


def write_report(request: Request, experiments: list[Results]) -> list[Path]:
    """Write the tables and plots, `report.md`, and the self-contained `report.html`."""
    folder, profile = request.output, request.profile

    def placed(item: Table | Plot) -> str:
        item.save(folder)
        return item.markdown() if isinstance(item, Table) else f"![{item.name}]({item.name}.png)\n"

    parts = [
        f"# CBM: report of the {markdown_text(profile.name)} profile\n",
        markdown_text(profile.note) + "\n",
    ]
    parts += ["## Claims\n", placed(claims_table(*experiments))]
    parts += [
        comparisons_table(j).markdown()
        for j in judge(experiments)
        if j.verdict not in ("not run", "no verdict")
    ]
    photograph = method_plots.as_batch(open_image(sample_photographs()["Grace Hopper"]))
    parts += ["## Figures 1 and 2: the method and its schedules\n"]
    parts += [placed(method_plots.method_figure(photograph)), placed(method_plots.schedules_figure())]
    parts += ["## Table 1: hyperparameters\n", placed(hyperparameter_table(request))]
    for results in experiments:
        name = results.design.experiment.name
        parts.append(f"## {markdown_text(results.design.experiment.title)}\n")
        if name in _GALLERIES:
            absent = f"Missing: it shows the data's own images, so it needs `make {name}`.\n"
            parts.append(f"![{name}]({name}.png)\n" if (folder / f"{name}.png").exists() else absent)
        elif results.records or any(result.errors for result in results.cells):
            parts += map(placed, exhibits(results))
        else:
            parts.append(tables.results_table(results).markdown())

    # A table's own title is dropped where it repeats the heading above it.
    markdown = re.sub(r"(?m)^## (.*)\n\n\*\*\1\*\*$", r"## \1", "\n".join(parts))
    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    for picture in folder.glob("*.png"):
        if (reference := f'<img src="{picture.name}"') in body:
            body = body.replace(
                reference,
                f'<img src="data:image/png;base64,{base64.b64encode(picture.read_bytes()).decode()}"',
            )
    write_text(folder / "report.md", markdown)
    write_text(folder / "report.html", _PAGE.format(body=body))
    return [folder / "report.html", folder / "report.md"]
