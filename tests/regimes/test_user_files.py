"""Regimes in users' files: their helpers, their edits, their faults and their undeclared state."""

import textwrap
from contextlib import nullcontext

import pytest
import torch

from cbmlib.kit.executors.job import execute
from cbmlib.kit.regimes import REGISTRY, Context, blame, build_regime, load_regime_file, source_files
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.task_kinds import CLASSIFICATION
from cbmlib.kit.training import rehearsal
from tests.helpers import ROOT, jobs_of, missing, run_here, study

CONTEXT = Context(Recipe(width=0.0625, side=16, label_noise=0.2), 10, 500, (16, 16), torch.device("cpu"))
HEAD = """\
import torch
from cbmlib.kit import Regime
class Mine(Regime):
    name = "mine"
    def __init__(self, options, context):
        super().__init__(options, context)
        self.seen, self.count = torch.zeros(context.samples), 0
"""
REMEMBERING = (
    "def transform_loss(self, losses, logits, batch):\n    self.seen[batch.indices] += 1\n    return losses\n"
)
CHOOSING_BY_LOSS = """\
def attach(self, model):
    self.model = model
def select(self, order):
    return order[self.context.training_losses(self.model)[order] > 99]
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


def with_hooks(folder, hooks):
    """The hooks start on line 8."""
    return write(folder, {"mine.py": HEAD + textwrap.indent(hooks, "    ")})


def rehearse(name):
    rehearsal.rehearse(CLASSIFICATION, CONTEXT.recipe, {name: {}})


def applied(path):
    return build_regime(load_regime_file(path), {}, CONTEXT).applied()


def test_helpers_are_found_wherever_they_are_imported(tmp_path, monkeypatch):
    imports = "from tools.deep import A; import bare.b, far"
    hooks = f"def applied(self):\n    {imports}\n    return dict(sum=A + bare.b.B + far.C)"
    path = with_hooks(tmp_path, hooks)
    helpers = {
        "bare/b.py": "import importlib, random, numpy\nB = importlib.import_module('named').B",
        "elsewhere/far.py": "C = 100",
        "named.py": "B = 10",
        "tools/__init__.py": "",
        "tools/deep.py": "from .deeper import A",
        "tools/deeper.py": "from . import deep\nA = 1",
    }
    write(tmp_path, helpers | dict.fromkeys(("unused.py", "random.py", "numpy.py"), "raise SystemExit"))
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    assert source_files(path) == [path, *(tmp_path / name for name in helpers)]
    assert applied(path) == {"sum": 111}
    unedited = REGISTRY["mine"]
    assert applied(path) == {"sum": 111} and REGISTRY["mine"] is unedited
    write(tmp_path, {"tools/deeper.py": "from . import deep\nA = 2"})  # The same size, in the same second.
    assert applied(path) == {"sum": 112}
    path.write_text(path.read_text().replace('"mine"', '"ours"'))
    assert load_regime_file(path) == "ours" and "mine" not in REGISTRY


def test_two_files_keep_their_own_helpers_of_one_name(tmp_path):
    text = HEAD + "    def applied(self):\n        from values import A\n        return {'a': A}"
    paths = [
        write(tmp_path / n, {"mine.py": text.replace("mine", f"n{n}"), "values.py": f"A = {n}"}) for n in "12"
    ]
    assert [applied(path)["a"] for path in paths * 2] == [1, 2, 1, 2]


def test_a_subclass_is_the_files_regime_and_has_a_label_of_its_own(tmp_path):
    parent = (
        "from cbmlib.kit.regimes.cbm import CBM\nclass Parent(CBM):\n    name, label = 'parent', 'Parent'"
    )
    child = "from parent import Parent\nclass Child(Parent):\n    name = 'child'"
    assert load_regime_file(write(tmp_path, {"child.py": child, "parent.py": parent})) == "child"
    assert (
        REGISTRY["child"].label == "child"
        and REGISTRY[load_regime_file(tmp_path / "parent.py")].label == "Parent"
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"mine.py": "\nimport nowhere"}, "mine.py, line 2: ModuleNotFoundError"),
        ({"mine.py": "\n\ndef ("}, "mine.py, line 3: SyntaxError"),
        (
            {"mine.py": "import aid", "aid.py": "\nimport json\njson.loads('')"},
            "aid.py, line 3: JSONDecodeError",
        ),
        ({"mine.py": HEAD + "        context.sample"}, "mine.py, line 8: AttributeError"),
        ({"mine.py": HEAD.replace('"mine"', '"cutout"')}, "a regime 'cutout' already"),
    ],
)
def test_a_fault_on_import_or_building_names_file_and_line(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        applied(write(tmp_path, files))
    assert REGISTRY["cbm"].label == "CBM"


def test_our_own_faults_are_not_blamed_on_the_user():
    with pytest.raises(UserError) as raised:
        build_regime("cbm", {"grid": 99}, CONTEXT)
    assert blame(raised.value) is None


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ("def set_epoch(self, epoch):\n    [0] * 199\n    1 / (199 - epoch)", "10: ZeroDivisionError"),
        ("def attach(self, model):\n    model.no_such_layer", "9: AttributeError"),
        ("def transform_batch(self, batch, noise):\n    noise[:, 0]", "9: IndexError"),
        ("def transform_batch(self, batch, noise):\n    return batch.images", "8: .* must return Batch"),
        ("def transform_batch(self, batch):\n    return batch", "8: .* cannot be called"),
        ("def set_epoch(self):\n    pass", "8: .* cannot be called"),
        ("def transform_loss(self, losses, *_):\n    return losses.detach()", "8: .* no gradient"),
        ("def select(self, order):\n    return order > 3", "8: .* one row of indices"),
        ("def state(self):\n    return {'count': self.count}", "8: .* dict of tensors"),
        ("def applied(self):\n    return {'seen': self.seen}", "8: .* one number"),
    ],
)
def test_a_rehearsal_finds_a_faulty_hook(tmp_path, hooks, message):
    with pytest.raises(UserError, match=f"^mine.py, line {message}"):
        rehearse(load_regime_file(with_hooks(tmp_path, hooks)))


@pytest.mark.parametrize(
    ("hooks", "undeclared"),
    [
        (REMEMBERING, "seen"),
        ("def set_epoch(self, epoch):\n    self.count += epoch > 90", "count"),
        (REMEMBERING + "def state(self):\n    return {'seen': self.seen.clone()}", "seen"),
        (REMEMBERING + "def state(self):\n    return {'seen': self.seen}", None),
        (REMEMBERING + "def set_epoch(self, epoch):\n    self.seen.fill_(epoch)", None),
        ("def attach(self, model):\n    assert len(list(model.parameters())) > 50", None),
        (CHOOSING_BY_LOSS, None),
        ("def select(self, order):\n    return torch.arange(0, 500, 2)", None),  # Right in the real run.
    ],
)
def test_only_undeclared_memory_is_refused(tmp_path, hooks, undeclared):
    name = load_regime_file(with_hooks(tmp_path, hooks))
    with pytest.raises(UserError, match=f"carries {undeclared} from") if undeclared else nullcontext():
        rehearse(name)


READING = """\
from cbmlib.kit import Regime, Settings
class Reading(Regime):
    name = "reading"
    class Options(Settings):
        table: str = "beside.txt"
        word: str = "plain"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "read"),
    [
        ("", "code/beside.txt"),
        ("reading.table=here.txt", "here.txt"),
        ("reading.table=masks", "masks/a/1.txt"),
    ],
)
def test_what_a_setting_names_is_part_of_the_key(tmp_path, monkeypatch, settings, read):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path, {"code/reading.py": READING, read: "1"})
    arguments = {"regimes": str(path), "settings": f"epochs=1 train_images=16 {settings}"}
    (job,) = jobs_of(first := study(tmp_path / "results", **arguments))
    assert job.run.inputs.keys() == {"data", "reading", "reading.table"}
    write(tmp_path, {read: "22"})
    assert "has changed while its runs were waiting" in execute(job, first.store)[1]
    write(tmp_path, {read: "1"})
    run_here(first)
    assert not missing(study(tmp_path / "results", **arguments))
    write(tmp_path, {read: "22"})
    assert missing(study(tmp_path / "results", **arguments))


@pytest.mark.slow
def test_our_regimes_and_examples_pass_the_rehearsal():
    for example in ("fade", "rest"):
        load_regime_file(ROOT / f"docs/examples/{example}.py")
    state = torch.get_rng_state()
    for name in ("fade", "rest", "cbm", "cbs", "lscl", "pspd", "dihcl", "spl", "superloss"):
        rehearse(name)
    assert torch.equal(state, torch.get_rng_state())
