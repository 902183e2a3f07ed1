"""The studies that wmt.py runs. Each module has a `run(lab)`."""
