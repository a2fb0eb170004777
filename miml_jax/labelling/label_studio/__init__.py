"""Questions to Label Studio, and answers from it."""
