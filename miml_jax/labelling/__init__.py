"""A person's run: its pool, questions, answers and exports."""
