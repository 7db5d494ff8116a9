"""Scoring with, saving and loading a trained model."""
