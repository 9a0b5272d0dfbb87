"""Array, text, thread and progress utilities that are not specific to optimisation."""
