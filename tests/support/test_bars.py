import pytest

from cbmlib.kit.support import bars


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(bars.time, "monotonic", lambda: now[0])
    monkeypatch.delenv("CBM_HEADLESS", raising=False)
    return now


def work(clock, seconds, **keywords):
    with bars.progress_bar(40, "Decoding", "files", **keywords) as bar:
        for _ in range(seconds):
            clock[0] += 1
            bar.update()
        return bar


def test_quick_work_is_silent(clock, capsys):
    work(clock, 1)
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_a_plain_line_now_and_then(clock, capsys):
    work(clock, 20, initial=10)
    lines = "Decoding: 12/40 files, 00:28 left\nDecoding: 27/40 files, 00:13 left\n"
    assert capsys.readouterr() == (lines, "")


def test_a_terminal_gets_one_line_that_is_redrawn_and_erased(clock, capsys, monkeypatch):
    monkeypatch.setenv("CBM_HEADLESS", "1"), monkeypatch.setenv("CBM_TERMINAL", "70")
    with bars.progress_bar(None, "Training {x}", "epochs") as bar:
        clock[0] += 5
        bar.set(5, 10, "loss 0.5, and more words than there is room for", seconds_left=90)
        bar.write("done")
    shown, erased, *rest = capsys.readouterr().out.split("\r")[1:]
    assert shown.startswith("Training {x}:  50%|") and "5/10 epochs, 01:30 left" in shown and len(shown) == 69
    assert erased == " " * 69 and rest == ["done\n", shown, erased, ""]
