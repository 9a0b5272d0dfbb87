"""Figures of a solved SVM, for built-in and user-defined formulations alike."""
