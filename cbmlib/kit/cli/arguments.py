"""The `cbm` command's arguments. It must start with torch alone, to name the extra it needs."""

import argparse
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import cbmlib
from cbmlib.kit.support.errors import UserError, unknown
from cbmlib.kit.support.extras import require_extra

OPTIONS = {
    "profile": "smoke, demo, cpu or paper (default: paper with a CUDA GPU, else demo)",
    "data": "the folder that holds the data sets (default: data), or your own folder, CSV or data YAML",
    "results": "where runs, tables and figures go (default: results)",
    "models": "comma-separated: resnet18, wide_resnet, cvt13, vit, or any timm name",
    "datasets": "comma-separated: cifar10, cifar100, tiny_imagenet, food101, digits, ...",
    "regimes": "comma-separated: arms of params/arms.yaml, regimes joined by +, or a .py file",
    "seeds": "comma-separated whole numbers, or ranges such as 0-4",
    "params": "a YAML file of settings, and of your own experiment, arms and claims",
    "set": "settings, such as 'epochs=10 cbm.grid=8'",
    "jobs": "runs at a time (default: from the GPUs or cores)",
    "executor": "local or slurm",
    "hours": "stop within this time, and write the table as far as it got",
    "until-epoch": "pause every run after this epoch",
    "sweep": "score each value of any setting on validation data, such as 'cbm.grid=2,4,8'",
    "baseline": "comma-separated: the arms that the others are tested against",
}
SWITCHES = {
    "force": "run the paper profile without a GPU",
    "search": "test the best values of --sweep; in compare without it, the best of CBM's settings",
    "skip-unreadable": "leave out unreadable files instead of stopping",
    "dry-run": "print the plan; train and download nothing",
    "keep-models": "write each trained model into RESULTS/PROFILE/models (on your own data, always)",
    "fresh": "use none of the committed runs, and so train everything yourself",
}
_TARGETS = (
    "table1 to table8, figure1 to figure7, recommended, robustness, occlusion, curricula, augmentation, "
    "pspd, clmae, full_cifar, compare, report, all, or a YAML file with an experiment of your own"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(100_000)  # Fewer collections make the imports that follow faster.
    # jsonschema would spend seconds building a parser of IRIs, which no notebook holds.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has ± or a class's name.
    try:
        options, strays = _parser().parse_known_args(arguments)
        if strays:
            known = [f"--{name}" for name in (*OPTIONS, *SWITCHES)]
            raise unknown("argument", strays[0].partition("=")[0], known)
        require_extra("kit")
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        from cbmlib.kit.cli import commands

        commands.check_make_variables([*OPTIONS, *SWITCHES])
        names = [flag.replace("-", "_") for flag in (*OPTIONS, *SWITCHES)]
        flags = {name: getattr(options, name) for name in names}
        flags["settings"] = " ".join(flags.pop("set") or []) or None
        flags["sweep"] = " ".join(flags["sweep"] or []) or None
        getattr(commands, options.command)(options, flags)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"error: {error}; check the path, its permissions and the free space", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped. The same command goes on from the last saved epoch.", file=sys.stderr, flush=True)
        os._exit(130)  # Without waiting for papermill's thread.
    gc.freeze()  # Spares the exit a last, slow collection of torch's objects.
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cbm", description="Curriculum by Masking: tables, figures and comparisons.")
    parser.add_argument("--version", action="version", version=cbmlib.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str, options: Sequence[str] = ()) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        command.set_defaults(
            **{name.replace("-", "_"): None for name in OPTIONS},
            **{name.replace("-", "_"): False for name in SWITCHES},
        )
        for option in options:
            if option in SWITCHES:
                command.add_argument(f"--{option}", action="store_true", help=SWITCHES[option])
            else:
                action = "append" if option in ("set", "sweep") else "store"
                command.add_argument(f"--{option}", action=action, help=OPTIONS[option])
        return command

    everything = [*OPTIONS, *SWITCHES]
    planning = [name for name in everything if name != "dry-run"]

    run = add("run", "execute a notebook", everything)
    run.add_argument("target", help=_TARGETS)
    status = add("status", "show finished, running, paused, failed and missing runs", planning)
    status.add_argument("target", nargs="?", help="by default, what the last commands set out to do")
    fetch = add("fetch", "get a target's data and weights (default profile: paper)", planning)
    fetch.add_argument("target", nargs="?", default="table2", help=_TARGETS)
    predict = add("predict", "print a CSV of path, label and probability")
    predict.add_argument("model", help="a .safetensors file from RESULTS/PROFILE/models")
    predict.add_argument("paths", nargs="+", metavar="path", help="images, volumes, or folders of them")
    predict.add_argument(
        "--regime-file", action="append", help="your own regime, if it stays on in the model"
    )
    add("lab", "open the mask explorer in JupyterLab")
    reading = ["params", "set", "skip-unreadable"]
    check = add("check", "name everything wrong with your data, without training", reading)
    check.add_argument(
        "path", help="a folder of class folders, a CSV of images or scans, an .npz file, or a data YAML"
    )
    copy = add("copy", "copy the notebooks, params and examples out for editing")
    copy.add_argument("folder", nargs="?", default=".")
    merge = add("merge", "add the records of other results folders, or zips of them", ["results"])
    merge.add_argument("paths", nargs="+", metavar="path")
    add("runs", "list the finished runs of a profile (default: cpu)", ["profile", "results"])
    rerun = add(
        "rerun", "retrain a stored run (default profile: cpu) and compare it with its record", planning
    )
    rerun.add_argument("key", help="the run's key or its start, as `cbm runs` lists it")
    return parser
