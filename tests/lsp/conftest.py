import pytest

from tests.lsp.editor import Editor


@pytest.fixture(scope="session")
def running_editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("workspace"))
    yield editor
    assert editor.quit() == 0


@pytest.fixture
def editor(running_editor, tmp_path):
    """The one server of all these tests, in a project of this test's own."""
    running_editor.folder = tmp_path / "my projéct"
    (running_editor.folder / ".git").mkdir(parents=True)
    running_editor.messages.clear()
    yield running_editor
    for uri in list(running_editor.texts):
        running_editor.close(uri)
