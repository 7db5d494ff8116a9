"""Mergeable summaries of scored rows, and what follows from them: metrics, calibration and drift."""
