"""Code that runs on executors. It is shipped under another package name, so imports are relative."""
