"""Every module, class, function, method and argument of the release is still there."""

import importlib
import inspect
import json

import pytest

from tests.helpers import ROOT, jobs_of, study

RELEASED = json.loads((ROOT / "tests/release/names.json").read_text())


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_module_keeps_its_names(module, request):
    if "yolo" in module:
        request.getfixturevalue("ultralytics_offline")
    for name, arguments in RELEASED[module].items():
        found = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
        if arguments is not None:
            now = list(inspect.signature(found).parameters.values())
            positional = [p.name for p in now if p.kind != p.KEYWORD_ONLY]
            assert positional[: len(arguments[0])] == arguments[0], name
            assert {*arguments[1]} <= {p.name for p in now}, name
            required = {p.name for p in now if p.default is p.empty and "VAR" not in p.kind.name}
            assert required <= {*arguments[2]}, name


def test_an_old_path_is_the_new_module():
    from cbmlib.runs import study

    from cbmlib.kit import Study

    assert study.Study is Study and study.__name__ == "cbmlib.kit.experiments.study"
    with pytest.raises(ImportError):
        importlib.import_module("cbmlib.runs.nothing")


def test_a_regime_file_keeps_a_name_that_the_kit_has_since_taken(tmp_path, monkeypatch):
    from cbmlib.regimes import REGISTRY

    monkeypatch.setitem(REGISTRY, "cutout", REGISTRY["cutout"])
    text = (ROOT / "docs/examples/fade.py").read_text().replace('"fade"', '"cutout"')
    (tmp_path / "own.py").write_text(text)
    (job,) = jobs_of(study(tmp_path, regimes=tmp_path / "own.py"))
    assert job.run.regimes[0].options == {"strongest": 0.8} and "cutout" in job.run.inputs
