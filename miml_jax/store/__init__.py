"""What a run keeps on disk: answers, models and features."""
