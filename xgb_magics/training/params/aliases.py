"""Translates XGBoost's native, scikit-learn and XGBoost4J-Spark parameter names to the native ones."""

from __future__ import annotations

import re

from ...core.errors import ParameterError, suggestion

BOOSTER = frozenset(
    """
    aft_loss_distribution aft_loss_distribution_scale alpha base_score boost_from_average booster
    colsample_bylevel colsample_bynode colsample_bytree disable_default_eval_metric eta eval_metric expectile_alpha
    feature_weights gamma grow_policy huber_slope interaction_constraints lambda lambdarank_normalization
    lambdarank_num_pair_per_sample lambdarank_pair_method lambdarank_score_normalization max_bin
    max_cached_hist_node max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight
    monotone_constraints multi_strategy ndcg_exp_gain normalize_type num_class num_parallel_tree num_target
    objective one_drop quantile_alpha rate_drop sample_type sampling_method scale_pos_weight seed_per_iteration
    skip_drop sparse_threshold subsample tree_method tweedie_variance_power
    """.split()  # noqa: SIM905
)
# Of those, the ones that take a list, and the ones that take one number.
LISTS = frozenset(
    {
        "base_score",
        "eval_metric",
        "expectile_alpha",
        "feature_weights",
        "interaction_constraints",
        "monotone_constraints",
        "quantile_alpha",
    }
)
NUMBERS = frozenset(
    """
    aft_loss_distribution_scale alpha colsample_bylevel colsample_bynode colsample_bytree eta gamma huber_slope lambda
    lambdarank_num_pair_per_sample max_bin max_cached_hist_node max_cat_threshold max_cat_to_onehot max_delta_step
    max_depth max_leaves min_child_weight num_parallel_tree rate_drop scale_pos_weight skip_drop sparse_threshold
    subsample tweedie_variance_power
    """.split()  # noqa: SIM905
)
# Read by us, and not handed to the booster as they are.
RUN = frozenset(
    {
        "callbacks",
        "custom_metric",
        "device",
        "early_stopping_rounds",
        "maximize",
        "missing",
        "nthread",
        "num_boost_round",
        "num_workers",
        "obj",
        "seed",
        "use_gpu",
    }
)
_ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "feval": "custom_metric",
    "fobj": "obj",
    "max_bins": "max_bin",
    "eval_metrics": "eval_metric",
    "n_estimators": "num_boost_round",
    "num_round": "num_boost_round",
    "num_rounds": "num_boost_round",
    "num_early_stopping_rounds": "early_stopping_rounds",
    "maximize_evaluation_metrics": "maximize",
    "random_state": "seed",
    "n_jobs": "nthread",
    "n_workers": "num_workers",
}
# Common in pasted settings, and without any bearing on the model here.
IGNORED = frozenset(
    """
    allow_non_zero_for_missing cache_training_set enable_categorical force_repartition gpu_id importance_type
    kill_spark_context_on_worker_failure objective_type predictor repartition_random_shuffle silent
    single_precision_histogram timeout_request_workers use_external_memory use_label_encoder validate_parameters
    verbose verbose_eval verbosity coll_cfg launch_tracker_on_driver
    """.split()  # noqa: SIM905
)
_FLAGS = {
    "label": "--label",
    "label_col": "--label",
    "features": "--features",
    "features_col": "--features",
    "features_cols": "--features",
    "weight_col": "--weight",
    "validation_indicator_col": "--valid",
    "train_test_ratio": "--valid",
    "evals": "--valid",
    "eval_set": "--valid",
    "workers": "--workers",
    "qid_col": "--group",
    "group_col": "--group",
    "base_margin": "--base-margin",
    "base_margin_col": "--base-margin",
    "xgb_model": "--init-model",
    "init_model": "--init-model",
}


def _key(name: str) -> str:
    return re.sub(r"[_-]", "", name).lower()


_NATIVE = {_key(name): name for name in BOOSTER | RUN | IGNORED} | {_key(a): n for a, n in _ALIASES.items()}
_FLAG_BY_KEY = {_key(name): flag for name, flag in _FLAGS.items()}


def is_parameter(name: str) -> bool:
    return _key(name) in _NATIVE


def native_name(name: object) -> str:
    """``maxDepth``, ``max_depth`` and ``lambda_`` differ from the native name only in case and underscores."""
    key = _key(str(name))
    if key in _FLAG_BY_KEY:
        raise ParameterError(f"{name!r} is not an XGBoost parameter. Use {_FLAG_BY_KEY[key]} instead.")
    if key in ("lambdarankunbiased", "lambdarankbiasnorm"):
        raise ParameterError(
            f"{name} needs each group's rows in their shown order, which Spark does not keep. Remove it."
        )
    if key not in _NATIVE:
        remedy = suggestion(str(name), [*BOOSTER, *RUN, *_ALIASES]) or (
            " Check it in XGBoost's parameter list; a helper variable in a cell must start with _."
        )
        raise ParameterError(f"Unknown parameter {name!r}.{remedy}")
    return _NATIVE[key]
