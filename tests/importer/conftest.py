import shutil

import pytest


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    from harness.saved_models import save_everything

    return save_everything(tmp_path_factory.mktemp("everything"))


@pytest.fixture
def own_copy(everything, tmp_path):
    """A SavedModel that the test may damage."""
    return shutil.copytree(everything, tmp_path / "model")
