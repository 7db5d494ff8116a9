"""Hyperparameter search: Optuna suggests the trials, and workers that have loaded the data once run them."""
