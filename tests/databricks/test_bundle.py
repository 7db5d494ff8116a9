import json
import subprocess
import sys

import pytest
from databricks.sdk.service.compute import ClusterSpec

from xgb_magics.cli import main

from support.nodes import JAR, Node

VOLUME = "/Volumes/ml/tools/xgb"


@pytest.fixture
def write(tmp_path):
    def write(words):
        assert main(["databricks", "-o", str(tmp_path / "out"), "--volume", VOLUME, *words.split()]) == 0
        return json.loads((tmp_path / "out" / "cluster.json").read_text())

    return write


@pytest.mark.parametrize("cloud", ["aws", "azure", "gcp"])
@pytest.mark.parametrize("shape", ["--single-node", "--workers 4 --cudf", "--cpu-driver --user me@example.com"])
def test_the_spec_round_trips_through_the_sdk(write, tmp_path, cloud, shape):
    spec = write(f"--cloud {cloud} {shape}")
    assert ClusterSpec.from_dict(spec).as_dict() == spec
    assert spec["spark_version"] == "17.3.x-gpu-ml-scala2.13"
    assert (spec["driver_node_type_id"] != spec["node_type_id"]) == ("--cpu-driver" in shape)
    assert spec["spark_conf"].get("spark.task.resource.gpu.amount") == (None if "single" in shape else "0.062")
    named = [script["volumes"]["destination"] for script in spec["init_scripts"]]
    uploaded = {f"{VOLUME}/{path.name}" for path in (tmp_path / "out" / "upload").iterdir()}
    assert ("spark.plugins" in spec["spark_conf"]) == (cloud != "gcp")
    assert uploaded == {*named, spec["spark_env_vars"]["XGB_MAGICS_PACKAGE"]}


def test_a_runtime_with_no_plugin_still_gets_a_gpu_cluster(write, capsys):
    spec = write("--runtime 18.0")
    assert len(spec["init_scripts"]) == 1
    assert "spark.plugins" not in spec["spark_conf"]
    assert "trains on GPUs all the same" in capsys.readouterr().err


def test_what_it_stages_installs_on_a_node(write, tmp_path, repository, cache):
    repository.publish()
    upload = tmp_path / "out" / "upload"
    variables = write(f"--stage-jar --repository {repository.url}")["spark_env_vars"]
    variables = {name: value.replace(VOLUME, str(upload)) for name, value in variables.items()}
    node = Node(tmp_path, upload)
    node.install_rapids(**variables)
    assert (node.installed, repository.downloads) == ([JAR], 1)
    wheel = variables["XGB_MAGICS_PACKAGE"]
    code = f"import sys; sys.path.insert(0, {wheel!r}); import xgb_magics.cli as ours; print(ours.__file__)"
    assert subprocess.check_output([sys.executable, "-I", "-c", code], text=True).startswith(wheel)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--single-node --cpu-driver", "Drop --cpu-driver"),
        ("--volume /dbfs/init", "/Volumes/main"),
        ("--volume /Volumes/a/b/$(id)", "/Volumes/main"),
        ("--runtime 16.4 --rapids on", "Use 17.3 LTS ML"),
        ("--rapids-version 25.10.0", "--rapids-version 26.08.1"),
        ("-o .", "already exists"),
    ],
)
def test_a_mistake_writes_nothing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").touch()
    assert main(["databricks", *words.split()]) != 0
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
