"""What tests share: data, workers as plain processes, Spark clusters and kernels."""
