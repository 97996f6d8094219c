import os
import tempfile

import pytest

# Set before `datasets` and `evaluate` are imported, so that tests leave nothing in the user's caches.
CACHE = tempfile.TemporaryDirectory(prefix="dgcm-tests-")
for variable in ("HF_DATASETS_CACHE", "HF_METRICS_CACHE", "HF_MODULES_CACHE"):
    os.environ[variable] = os.path.join(CACHE.name, variable.lower())


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    from tiny import tiny_model, tiny_processor

    folder = tmp_path_factory.mktemp("checkpoint")
    model = tiny_model(use_depth=False, id2label={0: "background", 1: "dog", 2: "cat"})
    model.save_pretrained(folder)
    tiny_processor(model.config).save_pretrained(folder)
    return folder
