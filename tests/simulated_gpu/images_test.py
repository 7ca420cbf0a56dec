"""Images, loss options, metrics and the average of the weights on simulated GPUs."""

import pytest

from tests.harness import images, judged
from tests.harness.checks import assert_matches
from tests.harness.jobs import ADAMW, make_job, sharded

pytest_plugins = ["tests.simulated_gpu.fixtures"]

UNEQUAL = "cuda:0,cuda:1 cuda:2"


@pytest.mark.parametrize("augment", [{"random_crop": {"padding": 2}}, images.ALL_AUGMENTATIONS])
def test_recorded_steps_see_each_steps_images_and_labels(pool, tmp_path, augment):
    options = {"label_smoothing": 0.1, "class_weights": [1, 2, 0.5, 3]}
    job = images.make_image_job(tmp_path, augment, max_steps=20, loss_options=options)
    assert_matches(pool.run(job, UNEQUAL), images.train(job))


@pytest.mark.parametrize(
    ("loss", "layout"), [("cross_entropy", {}), ("binary_cross_entropy", {"strategy": sharded()})]
)
def test_metrics_and_the_average(pool, tmp_path, loss, layout):
    fields = {"metrics": judged.OF_CLASSES, "loss_options": {"balanced": True}}
    optimizer = ADAMW | {"ema": {"decay": 0.8}}
    job = make_job(tmp_path, loss=loss, optimizer=optimizer, record_order=True, **fields, **layout)
    judged.assert_judged_alike(pool.run(job, UNEQUAL))
