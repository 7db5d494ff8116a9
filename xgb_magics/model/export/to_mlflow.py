"""Logs a model to MLflow as a pyfunc that carries its own scoring code, and so needs neither this package nor Spark."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xgboost

from ...core.databricks import databricks_runtime
from ...core.errors import ModelError, ParameterError, XGBMagicsError, reason_of, shorten
from ...core.log import swallowed
from ...core.package import imported_by
from ...inference.outputs import NUMBERS, outputs_of
from ..registry import FOLDER, import_mlflow

if TYPE_CHECKING:
    from ..model import Model

# MLflow adds itself, and has upper bounds of its own on these. Only XGBoost's version can change a score.
_REQUIREMENTS = ("numpy>=1.23", "pandas>=1.5", "psutil>=5.9", "pyarrow>=15", "scipy>=1.12")
# Unity Catalog takes no dot in a tag's key, and at most this many characters in its value.
WARNINGS_TAG, LONGEST_VERSION_TAG = "xgb_magics_warnings", 1000


@dataclass(frozen=True)
class PendingEvaluation:
    """An evaluation's figures, kept for when the model is logged. ``logged`` is their MLflow run and name, if any."""

    figures: Mapping[str, float]
    logged: tuple[str, str] | None = None


def log(model: Model, name: str | None, alias: str | None) -> str:
    """Logs the model to the active run, or to a new one, and registers it under any ``name``. Returns its URI."""
    check_names(mlflow := import_mlflow(), name, alias)
    try:
        with active_or_new_run(mlflow) as run:
            with swallowed("Logging the model's sources"):
                if not mlflow.get_run(run.info.run_id).inputs.dataset_inputs:
                    log_sources(mlflow, model, run.info.run_id, 0)
            address = log_model(mlflow, model, run.info.run_id)
    except XGBMagicsError:
        raise
    except Exception as error:
        raise ModelError(f"MLflow did not take the model: {reason_of(error, 300)}. Check its tracking URI.") from error
    return address if name is None else register(mlflow, address, name, alias)


def active_or_new_run(mlflow: Any) -> Any:
    return contextlib.nullcontext(mlflow.active_run()) if mlflow.active_run() else mlflow.start_run()


def check_names(mlflow: Any, name: object, alias: object = None) -> None:
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise ParameterError(f"--register takes a name, but got {name!r}. Give one.")
    if alias is not None and name is None:
        raise ParameterError("An alias is for a registered model. Give its name with --register too.")
    if alias is not None and not re.fullmatch(r"(?i)(?!latest$|v\d+$)[\w-]{1,255}", str(alias)):
        raise ParameterError(f"--alias takes a word such as champion, other than latest or v1, but got {alias!r}.")
    # MLflow completes a short name from the catalog and the schema of a running Spark.
    dots = (0, 1, 2) if "pyspark" in sys.modules else (2,)
    if name and mlflow.get_registry_uri().startswith("databricks-uc") and str(name).count(".") not in dots:
        raise ParameterError(f"Unity Catalog takes a name such as catalog.schema.model, and not {name!r}.")


def log_model(mlflow: Any, model: Model, run_id: str) -> str:
    """Logs the model with its evaluations so far. Later evaluations are linked to it by its ``mlflow_id``."""
    client = mlflow.MlflowClient()
    params = {key: shorten(str(value), 500) for key, value in model.params.items()}
    logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "model", run_id, params=params)
    with tempfile.TemporaryDirectory() as scratch:
        described = mlflow.models.Model(logged.artifact_location, run_id, model_id=logged.model_id)
        client.log_model_artifacts(logged.model_id, save_pyfunc(mlflow, model, Path(scratch), described))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [mlflow.entities.LoggedModelOutput(logged.model_id, 0)])
    model.mlflow_id = logged.model_id
    for evaluated in model.evaluations:
        log_figures(mlflow, evaluated, run_id, model.mlflow_id)
    return f"models:/{logged.model_id}"


def log_sources(mlflow: Any, model: Model, run_id: str, fingerprint: int) -> None:
    """Logs the training data's tables and paths. Unity Catalog reads them when a model is registered, and no later."""
    from mlflow.data.delta_dataset_source import DeltaDatasetSource

    entities, inputs = mlflow.entities, []
    for kind, name, version in model.predictor.metadata.sources:
        key = "path" if kind == "path" else "table_name" if version is None else "delta_table_name"
        source = {key: name} if version is None else {key: name, "delta_table_version": version}
        if key == "delta_table_name" and databricks_runtime():
            with swallowed("Looking up a table's id in Unity Catalog"):
                source = DeltaDatasetSource(delta_table_name=name, delta_table_version=version).to_dict()
        dataset = entities.Dataset(
            shorten(name if version is None else f"{name}@v{version}", 500),
            f"{fingerprint:016x}",
            "spark" if version is None else "delta_table",
            json.dumps(source),
        )
        inputs.append(entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", "training")]))
    if inputs:
        mlflow.MlflowClient().log_inputs(run_id, inputs)


def register(mlflow: Any, address: str, name: str, alias: str | None = None, warned: str = "") -> str:
    try:
        tags = {WARNINGS_TAG: warned[:LONGEST_VERSION_TAG].strip()} if warned else None
        version = mlflow.register_model(address, name, tags=tags).version
        if alias is not None:
            mlflow.MlflowClient().set_registered_model_alias(name, alias, version)
    except Exception as error:
        raise ModelError(
            f"The model is logged as {address}, and MLflow did not register it as {name!r}: {reason_of(error, 300)}. "
            "Correct that, and call its log(register=...)."
        ) from error
    return f"models:/{name}/{version}"


def log_figures(mlflow: Any, evaluated: PendingEvaluation, run_id: str, model_id: str | None) -> tuple[str, str]:
    """Logs an evaluation's figures, and returns their run and name. A run's later evaluations are numbered."""
    client = mlflow.MlflowClient()
    earlier = sum(bool(re.fullmatch(r"evaluation\d*-rows", key)) for key in client.get_run(run_id).data.metrics)
    run_id, name = evaluated.logged or (run_id, f"evaluation{earlier + 1 if earlier else ''}")
    for key, value in evaluated.figures.items():
        client.log_metric(run_id, legal_key(f"{name}-{key}"), value, synchronous=True, model_id=model_id)
    return run_id, name


def legal_key(name: str) -> str:
    return re.sub(r"[^\w. -]", "_", name.replace("@", "_at_"))[:250]


def save_pyfunc(mlflow: Any, model: Model, scratch: Path, described: Any = None) -> str:
    """Saves the model as a pyfunc inside ``scratch``, and returns its folder."""
    model.save(scratch / FOLDER)
    needs = [f"mlflow=={mlflow.__version__}", f"xgboost=={xgboost.__version__}", *_REQUIREMENTS]
    # The server of an early MLflow 3 uses what Starlette 1.0 has removed, and sets no bound on it.
    needs += ["starlette<1"] if tuple(map(int, mlflow.__version__.split(".")[:2])) < (3, 11) else []
    package, files = imported_by("inference/pyfunc.py")
    for path, text in files.items():
        (scratch / package / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch / package / path).write_text(text, encoding="utf-8")
    with warnings.catch_warnings():
        # We give no input example, as it would be a row of the user's data.
        warnings.filterwarnings("ignore", ".*input example was not provided")
        mlflow.pyfunc.save_model(
            str(scratch / "pyfunc"),
            loader_module=f"{package}.inference.pyfunc",
            data_path=str(scratch / FOLDER),
            code_paths=[str(scratch / package)],
            mlflow_model=described,
            signature=_signature(mlflow, model),
            model_config={"output": "all"},
            pip_requirements=needs,
        )
    return str(scratch / "pyfunc")


def _signature(mlflow: Any, model: Model) -> Any:
    """The inputs are typed if all are floats or text. Otherwise all are AnyType, and the model checks them itself.

    MLflow would refuse a null among whole numbers or booleans, and has no type for dates. Up to 3.16 it aligns typed
    columns by another index than those of AnyType, so the two must not mix. It needs types to read a CSV request.
    """
    types, data = mlflow.types, model.predictor.metadata
    spark_types = dict(zip((feature.name for feature in data.features), data.types, strict=False))
    input_types = {"double": "double", "float": "double", "string": "string"}
    output_types = {"bigint": "long", NUMBERS: types.schema.Array(types.DataType.double)}
    names = dict.fromkeys(feature.name for feature, _ in model.predictor.inputs)
    found = {name: input_types.get(spark_types.get(name, "")) for name in names}
    # A struct's fields may come nested or flat, so the model itself checks that it has them.
    structs = [each for each in (data.recipe or {}).get("structs", ()) if any(n.startswith(f"{each}.") for n in names)]
    is_typed, optional = all(found.values()) and not structs, tuple(f"{struct}." for struct in structs)
    inputs = [
        types.ColSpec(kind if is_typed else types.schema.AnyType(), name, required=not f"{name}.".startswith(optional))
        for name, kind in (found | dict.fromkeys(structs)).items()
    ]
    described = outputs_of(model.predictor.spec("cpu"))
    outputs = [types.ColSpec(output_types.get(output.type, output.type), output.name) for output in described]
    params = types.ParamSchema([types.ParamSpec("reasons", "long", 0), types.ParamSpec("toward", "string", "")])
    return mlflow.models.ModelSignature(types.Schema(inputs), types.Schema(outputs), params)
