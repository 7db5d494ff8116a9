import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import pandas as pd
import pytest

from xgb_magics import load_model, randint
from xgb_magics.cli import main
from xgb_magics.cli.train import _param

from support.kernels import fresh_environment

pytestmark = pytest.mark.alone

COMMAND = [sys.executable, "-m", "xgb_magics"]


@pytest.mark.slow
def test_train_on_a_terminal_until_ctrl_c_then_predict(table, tmp_path):
    table.to_parquet(tmp_path / "shop.parquet")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 160, 0, 0))
    words = "train shop.parquet --label size --features a,b,city --valid 0.2 -p numRound=1000000 -p eta=0.05"
    words += " -o model --report run.html"
    options = {"cwd": tmp_path, "env": fresh_environment()}
    process = subprocess.Popen(
        [*COMMAND, *words.split()], stdout=theirs, stderr=theirs, start_new_session=True, **options
    )
    os.close(theirs)
    screen, interrupted = b"", False
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
            if b"rounds/s" in screen and not interrupted:
                # As a terminal does: to the whole group, the JVM included.
                os.killpg(process.pid, signal.SIGINT)
                interrupted = True
    os.close(ours)
    assert process.wait() == 130, screen.decode()
    for expected in (b"0%|", b"of 1,000,000", b"valid mlogloss", b"Stopped after", b"Saved the model to model"):
        assert expected in screen
    assert b"Traceback" not in screen
    assert "Confusion matrix" in (tmp_path / "run.html").read_text(encoding="utf-8")

    subprocess.run([*COMMAND, "predict", "model", "shop.parquet", "-o", "scored.csv"], check=True, **options)
    assert list(pd.read_csv(tmp_path / "scored.csv")["prediction"]) == list(
        load_model(tmp_path / "model").predict(table)
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("trian", 2, "Did you mean 'train'"),
        ("train rows.csv", 2, "--label"),
        ("train rows.csv --label y -p depth", 2, "NAME=VALUE"),
        ("train rows.csv --label y -p max_dept=3", 2, "Did you mean 'max_depth'"),
        ("train rows.csv --label y --params nowhere.json", 2, "--params cannot be read"),
        ("train rows.csv --label y -o taken/model", 1, "is a file"),
        ("train --trainDataPath=rows.csv --maxDept=8", 2, "Did you mean 'max_depth'"),
        ("train --evalDataPath=rows.csv", 2, "Add --trainDataPath"),
        ("conf --conf executor.cores=2", 2, "not a Spark setting"),
        ("conf --rapids on --spark-version 4.3.0", 1, "pyspark==4.2.0"),
        ("predict nowhere rows.csv", 1, "There is no model in 'nowhere'"),
    ],
)
def test_a_mistake_is_one_line_before_spark_starts(words, status, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    assert main(words.split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_wrong_flag_of_the_guides_replaces_an_earlier_jobs_report(tmp_path):
    (report := tmp_path / "out.json").write_text('{"status": "ok", "error": null, "warnings": []}')
    assert main(["train", "--evalDataPath=rows.csv", "--json", str(report)]) == 2
    assert json.loads(report.read_text())["status"] == "failed"


def test_a_range_takes_keywords():
    assert _param("max_bin=randint(16, 1024, log=True)") == ("max_bin", randint(16, 1024, log=True))
