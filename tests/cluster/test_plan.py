import json
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

import xgb_magics.cluster
from xgb_magics import ClusterError, ParameterError
from xgb_magics.api import setups
from xgb_magics.api.session import _plan
from xgb_magics.cli import main
from xgb_magics.cluster.facts import EXECUTOR_GPUS, TASK_GPUS, scala_of, task_slots
from xgb_magics.cluster.host import Host, site_settings
from xgb_magics.cluster.setup.audit import Answer, Survey, audit
from xgb_magics.cluster.setup.request import Request
from xgb_magics.devices.gpus import Gpus
from xgb_magics.training.plan import Profile, plan_layout

from support.clusters import script

MASTERS = ["spark://head:7077", "yarn", "k8s://https://api:6443"]
PLUGIN = "com.nvidia.spark.SQLPlugin"


def planned(master=None, spark="4.0.1", gpus=0, site=None, exclusive=False, capability=8.6, **flags):
    found = Gpus(tuple("abcdefgh"[:gpus]), None if gpus else "no NVIDIA driver is installed", "", exclusive, capability)
    host = Host(Version(spark), scala_of(Version(spark)), 24, 96 * 1024, found, site or {}, "/cache/find_gpus.sh")
    return _plan(Request(master, **flags), host, fetch=False)


@pytest.mark.parametrize("master", MASTERS)
@pytest.mark.parametrize("spark", ["3.5.1", "3.5.9", "4.0.0", "4.1.1", "4.2.0"])
@pytest.mark.parametrize("rapids", ["on", "off"])
def test_twelve_cores_and_a_gpu(master, spark, rapids):
    plan = planned(master, spark, device="cuda", rapids=rapids, executor_cores=12)
    assert [plan.conf[key] for key in ("spark.task.cpus", TASK_GPUS, EXECUTOR_GPUS)] == ["1", "0.083", "1"]
    assert plan_layout(plan.cluster(), None, "auto").profile == Profile(12, 1)
    jar = f"com.nvidia:rapids-4-spark_{'2.12' if spark < '4' else '2.13'}:26.08.1"
    wanted = {"spark.plugins": PLUGIN, "spark.jars.packages": jar, "spark.rapids.memory.gpu.pool": "NONE"}
    assert {key: plan.conf.get(key) for key in wanted} == (wanted if rapids == "on" else dict.fromkeys(wanted))
    assert all(setting.reason.endswith(".") for setting in plan.settings.values())


@pytest.mark.parametrize(
    ("master", "spark", "expected"),
    [
        (MASTERS[0], "3.5.0", {TASK_GPUS: "0.125", "spark.cores.max": "24", "spark.executor.memoryOverhead": None}),
        ("yarn", "3.5.0", {TASK_GPUS: "1", "spark.shuffle.reduceLocality.enabled": "false"}),
        (MASTERS[2], "3.5.0", {TASK_GPUS: "1", "spark.executor.resource.gpu.vendor": "nvidia.com"}),
        (
            "yarn",
            "4.0.1",
            {
                "spark.executor.instances": "3",
                "spark.executor.memoryOverhead": "10g",
                "spark.files": "/cache/find_gpus.sh",
                "spark.executor.resource.gpu.discoveryScript": "./find_gpus.sh",
                "spark.dynamicAllocation.enabled": "false",
            },
        ),
        ("yarn", "4.3.0", {"spark.plugins": None, "spark.executor.memoryOverhead": "8g", TASK_GPUS: "0.125"}),
    ],
)
def test_what_differs_by_manager_and_version(master, spark, expected):
    conf = planned(master, spark, device="cuda", executors=3, executor_cores=8).conf
    assert {key: conf.get(key) for key in expected} == expected


@given(st.sampled_from([*MASTERS, None]), st.integers(1, 512), st.sampled_from(["3.5.1", "4.0.0", "4.3.0"]))
def test_etl_slots_equal_the_cores_and_the_audit_agrees(master, cores, spark):
    plan = planned(master, spark, gpus=4, executor_cores=cores)
    cluster, share = plan.cluster(), float(plan.conf[TASK_GPUS])
    assert task_slots(cluster, cluster.executors[0]) == int(1 / share) == cores
    assert share <= 0.5 or share == 1
    survey = Survey(cluster, (Answer(xgboost="3.0.0", gpus=1),), "3.12.3", "3.0.0", "2.13")
    assert [finding for finding in audit(survey) if finding.warning] == []


def test_this_machine():
    none, one, four = (planned(gpus=count) for count in (0, 1, 4))
    assert (none.master, none.conf["spark.driver.memory"]) == ("local[*]", "24576m")
    assert "no NVIDIA driver" in none.notes[0]
    assert "spark.plugins" not in none.conf
    assert one.conf["spark.plugins"] == PLUGIN
    assert not [key for key in one.conf if ".resource." in key]
    assert four.master == "local-cluster[1,24,24576]"
    assert (four.conf["spark.worker.resource.gpu.amount"], four.conf[TASK_GPUS]) == ("4", "0.166")
    assert four.cluster().expected_executors == 4
    assert plan_layout(four.cluster(), None, "auto").profile == Profile(6, 1)
    assert planned(gpus=4, device="cpu").master == "local[*]"
    assert planned(executor_cores=3, executor_memory="5g").conf["spark.master"] == "local[3]"
    assert planned(rapids="on").conf["spark.rapids.sql.mode"] == "explainOnly"


def test_left_to_itself_it_goes_without_the_plugin_and_says_why():
    for plan, why in (
        (planned(spark="4.3.0", gpus=1), "pyspark==4.2.0"),
        (planned(gpus=1, exclusive=True), "EXCLUSIVE"),
    ):
        assert plan.on_gpu
        assert "spark.plugins" not in plan.conf
        assert why in plan.notes[0]


def test_the_users_settings_win_and_the_rest_follow_them():
    conf = {"spark.executor.cores": "10", "spark.task.cpus": "2", "spark.rapids.memory.gpu.pool": "ARENA"}
    conf |= {"spark.plugins": "my.Plugin", "spark.serializer": "org.apache.spark.serializer.KryoSerializer"}
    plan = planned("yarn", device="cuda", executor_cores=4, conf=conf)
    assert {key: plan.conf[key] for key in conf} == conf | {"spark.plugins": f"my.Plugin,{PLUGIN}"}
    assert plan.conf[TASK_GPUS] == "0.2"
    assert plan.conf["spark.kryo.registrator"].endswith("GpuKryoRegistrator")
    dynamic = planned("yarn", device="cuda", conf={"spark.dynamicAllocation.enabled": "true"})
    assert dynamic.conf[TASK_GPUS] == "1"


def test_a_sites_defaults_are_built_on(tmp_path):
    (tmp_path / "spark-defaults.conf").write_text(
        "# spark.executor.cores 1\r\nspark.master   yarn\nspark.executor.cores=8\n"
        "spark.executor.resource.gpu.amount: 1\nspark.jars /a.jar,\\\n  /opt/rapids-4-spark_2.13-25.10.0.jar\n"
    )
    site = site_settings(
        {"SPARK_CONF_DIR": str(tmp_path), "PYSPARK_SUBMIT_ARGS": "--num-executors 5 pyspark-shell"}, Path()
    )
    plan = planned(site=site)
    assert (plan.platform, plan.executors, plan.conf[TASK_GPUS]) == ("YARN", 5, "0.125")
    assert "25.10.0" in plan.settings["spark.plugins"].reason
    assert not [key for key in plan.conf if key.startswith("spark.jars")], "a second jar would clash"
    assert planned(site=site | {"spark.plugins": f"a.B,{PLUGIN}"}, rapids="off").conf["spark.plugins"] == "a.B"


def test_a_sites_larger_memory_and_a_given_time_zone_stand():
    overhead, zone = "spark.executor.memoryOverhead", "-Duser.timezone=Europe/Paris"
    sizes = {overhead: "32g", "spark.rapids.memory.pinnedPool.size": "8g"}
    conf = planned("yarn", device="cuda", site=sizes | {"spark.driver.extraJavaOptions": f"-Da=b {zone}"}).conf
    assert conf.items() >= (sizes | {"spark.executor.extraJavaOptions": zone}).items()
    assert planned("yarn", device="cuda", site=sizes | {overhead: "1g"}).conf[overhead] == "12g"
    assert overhead not in planned("yarn", conf={f"{overhead}Factor": "0.5"}).conf


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ({"rapids": "on", "spark": "4.3.0"}, ClusterError, "Spark 4.2.0 with plugin 26.08.1"),
        ({"rapids": "on", "spark": "4.1.0"}, ClusterError, "pyspark==4.1.3"),
        ({"rapids_version": "25.10.0", "spark": "4.1.1"}, ClusterError, "--rapids-version 26.08.1"),
        ({"rapids_version": "26.08.0"}, ClusterError, "deadlock"),
        ({"rapids_version": "new"}, ParameterError, "such as 26.08.1"),
        ({"rapids_version": "24.10.0", "spark": "3.5.1"}, ClusterError, "without a GPU"),
        ({"master": "yarn", "rapids": "on", "conf": {EXECUTOR_GPUS: "2"}}, ClusterError, "one GPU for each"),
        ({"rapids": "on", "conf": {"spark.jars": "rapids-4-spark_2.12-26.08.1.jar"}}, ClusterError, "_2.13 jar"),
        ({"rapids": "on", "gpus": 1, "capability": 6.1}, ClusterError, "compute capability 7.0"),
        ({"conf": {TASK_GPUS: "1/12"}}, ParameterError, "a decimal"),
        ({"master": "yarn", "conf": {"spark.task.cpus": "8"}}, ParameterError, "4 cores"),
        ({"device": "cuda"}, ClusterError, "no NVIDIA driver"),
        ({"gpus": 2, "executors": 3}, ClusterError, "--executors 2"),
        ({"master": "local[2]", "executors": 2}, ParameterError, "Leave --master out"),
        ({"master": "yran"}, ParameterError, "yarn"),
        ({"executor_cores": 0}, ParameterError, "from 1"),
        ({"executor_memory": "16"}, ParameterError, "such as 16g"),
        ({"master": "yarn", "conf": {"spark.executor.cores": "four"}}, ParameterError, "spark.executor.cores"),
    ],
)
def test_a_mistake_is_caught_before_a_jvm_starts(flags, error, message):
    with pytest.raises(error, match=message):
        planned(**flags)


def test_the_table_escapes_values_and_hides_secrets():
    conf = {"spark.app.name": "<script>x</script>", "spark.hadoop.fs.s3a.secret.key": "hunter2"}
    setup = setups.planned(planned("yarn", device="cuda", conf=conf, repository="https://me:hunter2@mirror/maven"))
    assert "&lt;script&gt;" in setup._repr_html_()
    assert "hunter2" not in setup._repr_html_() + repr(setup)
    assert setup.conf["spark.hadoop.fs.s3a.secret.key"] == "hunter2"


def test_the_three_formats_hold_the_same_settings(capsys, tmp_path, cache):
    def printed(form):
        words = "conf --master yarn --device cuda --executor-cores 12 --spark-version 3.5.6 --format"
        assert main([*words.split(), form, "--conf", "spark.app.name=it's $HOME\\x; ok"]) == 0
        return capsys.readouterr().out

    conf = json.loads(printed("json"))
    assert (conf[TASK_GPUS], conf["spark.app.name"]) == ("0.083", "it's $HOME\\x; ok")
    assert conf["spark.files"] == str(cache / "find_gpus.sh")
    assert (cache / "find_gpus.sh").stat().st_mode & 0o111
    assert site_settings({"PYSPARK_SUBMIT_ARGS": shlex.join(shlex.split(printed("submit")))}, tmp_path) == conf
    (tmp_path / "spark-defaults.conf").write_text(printed("conf"))
    assert site_settings({"SPARK_CONF_DIR": str(tmp_path)}, tmp_path) == conf


@pytest.mark.parametrize(("visible", "count"), [(None, 3), ("2,1", 2), ("GPU-b", 1), ("", 0), ("-1", 0), ("0,7,1", 1)])
def test_the_discovery_script_counts_as_cuda_does(visible, count, tmp_path):
    script(tmp_path / "nvidia-smi", "printf 'GPU-a\\nGPU-b\\nGPU-c\\n'")
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"} | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    found = subprocess.check_output(["sh", Path(xgb_magics.cluster.__file__).with_name("find_gpus.sh")], env=env)
    assert json.loads(found) == {
        "name": "gpu",
        "addresses": [f"{'0' * bool(visible)}{index}" for index in range(count)],
    }


@pytest.mark.parametrize(("visible", "count"), [(None, 1), ("MIG-x,MIG-y", 1), ("0,1", 1), ("GPU-a", 1), ("1,2", 2)])
def test_the_discovery_script_counts_mig_instances_as_one_gpu(visible, count, tmp_path):
    script(tmp_path / "nvidia-smi", "printf 'GPU-a, Enabled\\nGPU-b, Disabled\\nGPU-c, [N/A]\\n'")
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"} | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    found = subprocess.check_output(["sh", Path(xgb_magics.cluster.__file__).with_name("find_gpus.sh")], env=env)
    assert len(json.loads(found)["addresses"]) == count


def test_an_executor_must_fit_a_worker_of_a_local_cluster():
    with pytest.raises(ParameterError, match="8 cores fits no worker"):
        planned("local-cluster[1,4,1024]", executor_cores=8)
