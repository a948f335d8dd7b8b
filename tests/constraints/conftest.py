from pathlib import Path

import pytest

from tests.support.models import detector


@pytest.fixture
def board(cli, save, tmp_path, monkeypatch):
    """It runs the command with that text as board.toml."""
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, model=None):
        save(model or detector())
        Path("board.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("model.tflite", "--constraints", "board.toml", *flags)

    return run


@pytest.fixture
def refused(board):
    """Return the one line that the command ends with, having printed and written nothing else."""

    def run(text, *flags, status=2, model=None):
        found, out, err = board(text, "--json", "report.json", *flags, model=model)
        assert (found, out, err.count("\n")) == (status, "", 1), err
        assert sorted(path.name for path in Path().iterdir()) == ["board.toml", "model.tflite"]
        return err

    return run
