import pytest
import tqdm.std

from cbmlib.kit.support import bars


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    monkeypatch.delenv("CBM_HEADLESS", raising=False)
    return now


def work(clock, seconds, **keywords):
    with bars.progress_bar(40, "Decoding", "files", **keywords) as bar:
        for _ in range(seconds):
            clock[0] += 1
            bar.update()


def test_quick_work_is_silent(clock, capsys):
    work(clock, 1)
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_a_plain_line_now_and_then(clock, capsys):
    work(clock, 31, initial=5)
    lines = "Decoding: 20/40 files, 00:20 left\nDecoding: 35/40 files, 00:05 left\n"
    assert capsys.readouterr() == (lines, "")


def test_a_terminal_gets_one_line_that_fits_and_makes_way(clock, capsys, monkeypatch):
    monkeypatch.setenv("CBM_HEADLESS", "1")
    monkeypatch.setenv("CBM_TERMINAL", "70")
    with bars.progress_bar(10, "Training {x}", "epochs") as bar:
        bars.say("early")
        clock[0] += 5
        bar.set_postfix_str("loss 0.5, and more words than there is room for", refresh=False)
        bar.update(5)
        bars.say("done")
    early, shown, done, shown_again = filter(str.strip, capsys.readouterr().out.split("\r"))
    assert (early, done) == ("early\n", "done\n") and shown == shown_again and len(shown) == 69
    assert shown.startswith("Training {x}:  50%|") and "5/10 epochs, 00:05 left, loss 0.5" in shown
