import pytest
from report_stories import STORIES

_finished = {}


@pytest.fixture(params=STORIES)
def story(request, folder):
    """A project and its last result. Each story is run once, for the first test that asks."""
    if request.param not in _finished:
        _finished[request.param] = folder, request.param(folder)
    return _finished[request.param]


@pytest.fixture
def result(story):
    return story[1]
