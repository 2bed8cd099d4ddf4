import io
import time

import pytest

from workbench.support import progress


@pytest.mark.parametrize("is_terminal", [False, True])
def test_it_is_plain_text_even_when_nested_and_interrupted(is_terminal, monkeypatch):
    log = io.StringIO()
    log.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", log)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt), progress.counted("cases", 3) as advance:
        with progress.ticking("lowering"):
            time.sleep(1.1)
        advance()
        raise KeyboardInterrupt
    text = log.getvalue()
    assert "cases: 1 of 3" in text and "lowering: " in text and "\x1b" not in text
    if is_terminal:
        assert "\n" not in text and text.endswith(" " * len("cases: 1 of 3") + "\r")
    else:
        assert "\r" not in text
