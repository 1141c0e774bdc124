import pytest

from cbmlib.kit.cli.arguments import main


@pytest.fixture
def check(capsys):
    """Return a function that runs `cbm check`, gives its output, and fails unless it ends as `ok` says."""

    def run(path, settings="", ok=True):
        status = main(["check", str(path), "--set", f"side=32 volume_shape=[24,24,24] {settings}"])
        output = "".join(capsys.readouterr())
        assert (status == 0) == ok, output
        return output

    return run
