"""Logging runs and their models to MLflow."""
