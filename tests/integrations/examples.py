import re
import runpy

from tests.helpers import ROOT


def output_of_example(name, capsys):
    runpy.run_path(str(ROOT / "docs/examples" / name), run_name="__main__")
    return capsys.readouterr().out


def accuracy_of_example(name, capsys):
    return float(re.search(r"held-out accuracy ([\d.]+)%", output_of_example(name, capsys))[1])
