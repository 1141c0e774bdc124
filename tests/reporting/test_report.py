import re
import time
from dataclasses import replace

import pytest

from cbmlib.kit.analysis.gathering import gather
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import plots, report
from cbmlib.kit.reporting.stamp import stamp
from cbmlib.kit.reporting.verdict_plots import findings_plot
from cbmlib.kit.reporting.verdicts import claims_table
from tests.reporting.invented import invented, store

SCORES = {"conventional": [60, 61, 62], "cbs": [50, 51.1, 52], "cbm": [62, 63.1, 64]}


def test_the_report_gathers_whole_tables_and_the_users_own(tmp_path):
    own = tmp_path / "mine.yaml"
    own.write_text(
        "experiment: {datasets: [cifar10]}\narms:\n  fine: {regimes: [cbm], set: {cbm.grid: 8}}\n"
        "claims:\n  fine: {text: A fine grid helps, pairs: [[fine, conventional]]}"
    )
    store(tmp_path, SCORES | {"cbm": [1] * 12})
    store(tmp_path, {"cbm": [5]}, models="wide_resnet")
    store(tmp_path, {"fine": [70, 71.1, 72]}, name="experiment", params=own)
    request = make_request("cpu", results=tmp_path, regimes="cbm", seeds="1", models="vit_mini", params=own)
    table2, *_, mine = experiments = gather(request)
    assert [len(result.finished) for result in table2.conditions] == [3, 3, 0, 0, 0, 12, 0, 0, 0, 0, 0, 1]
    assert not table2.design.narrowed and [len(result.finished) for result in mine.conditions] == [3, 3]
    assert "A fine grid helps" in claims_table(*experiments).text()


@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_the_runs_of_table7_bring_no_model_into_table2(tmp_path, profile):
    def models_of_table2():
        table2, *_ = gather(make_request(profile, results=tmp_path))
        return {result.condition.recipe.model for result in table2.conditions}

    planned = models_of_table2()
    store(tmp_path, {"conventional": [70], "cbm": [71]}, profile, name="table7")
    assert models_of_table2() == planned

    vit = make_design("table7", make_request(profile)).conditions[0].recipe.model
    store(tmp_path, {"lerac": [72]}, profile, models=vit, datasets="cifar10")
    assert models_of_table2() == planned | {vit}


def test_a_pretrained_model_of_table2_is_not_said_to_start_from_scratch(tmp_path):
    store(tmp_path, {"conventional": [70, 71], "cbm": [71, 73]}, "paper", models="cvt13", datasets="cifar10")
    (axis,) = findings_plot(gather(make_request("paper", results=tmp_path))).figure.axes
    assert "CBM, in fine-tuning" in [text.get_text() for text in axis.texts]


@pytest.mark.slow
def test_the_report_opens_with_its_answer_and_shows_both_scales(tmp_path):
    store(tmp_path, SCORES)
    store(tmp_path, {"conventional": [[80.0] * 65], "cbm": [[81.0] * 65]}, "paper")
    request = make_request("cpu", results=tmp_path, data=tmp_path / "none")
    experiments = gather(request)
    page, markdown = (path.read_text() for path in report.write_report(request, experiments))
    opening = page[: page.index("<nav")]
    assert "ECAI 2024" in opening and "3 of 10 seeds" in opening and "<img" in opening
    assert "CBM 81.0 at epoch 65 of 200 (n=1), published 90.48" in opening
    assert "ResNet-18 (width 0.25), CIFAR-10, trained for 30 epochs" in opening and "Caveat" in opening
    assert "CBM helps a vision transformer" in opening.partition("Not run:")[2]
    assert markdown.count("Measured with seeds") == 1 and "<b>.</b>" not in page
    assert "In the paper profile" in page and "Curriculum by Smoothing" in page
    assert set(re.findall(r'href="#(.*?)"', page)) == set(re.findall(r'<h2 id="(.*?)"', page))
    assert page.count("<img") == len(re.findall(r'<img src="data:image/png[^"]+" alt="[^"]+"', page))
    assert page.count("<img") == page.count("<figcaption") and markdown.count("missing") < 5
    assert markdown.count("make figure6 PROFILE=cpu") == 1 and "kaggle.com/datasets/vencerlanz09" in markdown
    assert all((tmp_path / "cpu" / name).exists() for name in re.findall(r"\(<(\w+.png)>\)", markdown))
    assert [path.name for path in (tmp_path / "paper").iterdir()] == ["runs"]

    (tmp_path / "cpu/table2_curves.pdf").unlink()
    late = report.write_report(replace(request, deadline=time.time() - 60), experiments)[1].read_text()
    assert "time limit left some plots out" in late
    assert (
        "table2_curves.png>" not in late.replace("paper_table2_curves", "")
        and "table2_differences.png" in late
    )


def test_a_plot_is_rendered_again_only_when_its_runs_change(tmp_path):
    def saved(scores):
        plot = plots.learning_curves(results := invented(scores))
        plot.save(tmp_path, stamp(plot, [results]))
        return (tmp_path / "table2_curves.png").stat().st_mtime_ns

    assert saved({"cbm": [1]}) == saved({"cbm": [1]}) != saved({"cbm": [2]})
