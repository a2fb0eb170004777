"""Multi-instance, multi-label learning and cost-sensitive active learning in JAX.

The names here are the public library. They load on first use, so that the command starts quickly.
"""

import importlib
from typing import Any

_HOMES = {
    "bags": "Annotations Bags labels pack tagged take unannotated",
    "questions": "Kind Observations PerQuestion Question flat_seconds open_questions",
    "learners": "fit",
    "status": "Status",
    "pixels": "PixelBags",
    "active.state": "State",
    "active.learn": "refit_kernel revise start",
    "active.loop": "ask guess observe tell",
    "active.beliefs": "pool_beliefs",
    "active.step": "step",
    "active.scan": "run",
    "active.svm_learner": "SVM",
    "active.held_out": "held_out_score",
    "active.gradients": "expected_total",
    "active.voi": "gains next_minute voi",
    "active.paper_voi": "paper_voi",
    "active.batch": "choose_batch",
    "active.annotator": "simulated_annotator starting_tags",
    "active.hand": "hand",
    "active.simulation": "simulate",
    "sources.prepare": "prepare",
    "vision.filters": "filters",
    "vision.pixel_features": "pixel_features",
    "vision.painting": "paint",
    "learners.estimator": "BagClassifier",
    "io.bags_file": "load_dataset",
    "labelling.stored": "load_run",
    "teaching.student": "train",
    "reports.onnx_file": "write_onnx",
    "errors": "InputError",
}
_MODULES = ("kernels", "network", "quality", "ridge", "scores", "strategies")
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted([*_HOME_OF, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOME_OF:
        return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
