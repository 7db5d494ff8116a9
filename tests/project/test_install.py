"""The package as users get it, in new environments outside the checkout. Run with ``pytest -m install``."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.kernels import fresh_environment

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[2]
UV = shutil.which("uv") or "uv"
TRAIN = ["train", "shop.csv", "--label", "size", "--features", "a,b,city", "--valid", "0.2", "-o", "model"]


def run(*command, cwd, env=None, check=True):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.full
def test_pip_installs_from_git_and_trains(table, tmp_path):
    table.to_csv(tmp_path / "shop.csv", index=False)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", "--no-compile", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    assert "Trained 100 rounds" in run("env/bin/xgb-magics", *TRAIN, cwd=tmp_path, env=fresh_environment()).stdout
    assert (tmp_path / "model" / "model.ubj").exists()


@pytest.mark.full
def test_pip_installs_the_skinny_distribution_from_git_and_it_says_that_it_has_no_spark(tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", "--no-compile", f"git+{ROOT.as_uri()}#subdirectory=skinny", cwd=tmp_path)
    (line,) = run("env/bin/xgb-magics", *TRAIN, cwd=tmp_path, check=False).stderr.splitlines()
    assert "This needs Spark, and Python finds none" in line


def test_the_wheel_trains_on_a_machine_without_java(table, tmp_path):
    table.to_csv(tmp_path / "shop.csv", index=False)
    run(UV, "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", wheel, cwd=tmp_path)

    run("env/bin/xgb-magics", "databricks", "-o", "bundle", cwd=tmp_path)
    (rebuilt,) = (tmp_path / "bundle" / "upload").glob("*.whl")
    run(UV, "pip", "uninstall", "--python", "env", "xgb-magics", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", rebuilt, cwd=tmp_path)
    run("env/bin/xgb-magics", "databricks", "-o", "again", cwd=tmp_path)

    tools = tmp_path / "tools"
    tools.mkdir()
    for tool in Path("/usr/bin").iterdir():
        if tool.name != "java":
            (tools / tool.name).symlink_to(tool)
    env = fresh_environment(PATH=f"{tools}{os.pathsep}{tmp_path}/env/bin", XDG_CACHE_HOME=str(tmp_path / "cache"))
    env.pop("JAVA_HOME", None)
    refused = run("env/bin/xgb-magics", *TRAIN, cwd=tmp_path, env=env, check=False)
    (line,) = refused.stderr.splitlines()
    assert "pip install py-rattler" in line

    run(UV, "pip", "install", "--python", "env", f"{wheel}[java]", cwd=tmp_path)
    done = run("env/bin/xgb-magics", "demo", "--rows", 100_000, cwd=tmp_path, env=env)
    assert f"Installing OpenJDK 17 from conda-forge into {tmp_path}/cache" in done.stderr
    assert float(re.search(r"On synthetic loans.*\n  AUC ([\d.]+)", done.stdout)[1]) > 0.75
    assert "synthetic loans" in (tmp_path / "xgb-magics-demo" / "report.html").read_text(encoding="utf-8")
    assert list(tmp_path.glob("env/lib/*/site-packages/xgb_magics/notebooks/mortgage.ipynb"))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="This Python has distutils.")
def test_spark_35_trains_on_a_python_without_distutils_and_the_probe_asks_for_setuptools(table, tmp_path):
    table.to_csv(tmp_path / "shop.csv", index=False)
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", ROOT, "pyspark==3.5.*", cwd=tmp_path)
    assert "Trained 100 rounds" in run("env/bin/xgb-magics", *TRAIN, cwd=tmp_path, env=fresh_environment()).stdout

    run(UV, "pip", "uninstall", "--python", "env", "setuptools", cwd=tmp_path)
    probe = "import pyspark; from xgb_magics.cluster.answers import ask_this_machine; print(ask_this_machine())"
    assert "cannot import setuptools" in run("env/bin/python", "-c", probe, cwd=tmp_path).stdout
