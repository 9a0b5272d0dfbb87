"""Helpers for teaching notebooks: sliders over figures, and self-grading exercises."""

from convexsvm.course.exercises import check
from convexsvm.course.sliders import Slider

__all__ = ["Slider", "check"]
