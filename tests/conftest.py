from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Public logs, which may not be redistributed and so live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public logs are not beside the checkout")
    return folder
