"""From a worker's blocks to XGBoost's matrices."""
