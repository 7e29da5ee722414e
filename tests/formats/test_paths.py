import pytest

from graphferry.formats.paths import file_inside
from graphferry.ir.errors import InvalidModel


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "snapshots" / "main" / "sub").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / "abc").write_text("blob")
    (tmp_path / "private").write_text("private")
    return tmp_path / "snapshots" / "main"


def test_a_link_into_the_cache_is_followed(folder):
    (folder / "sub" / "data").symlink_to("../../../blobs/abc")
    assert file_inside(folder, "sub/data", what="asset").read_text() == "blob"


@pytest.mark.parametrize("name", ["../../private", "sub/../../../private", "..\\..\\private", "{root}/private", "link"])
def test_no_path_leads_out(folder, tmp_path, name):
    (folder / "link").symlink_to(tmp_path / "private")
    with pytest.raises(InvalidModel, match="outside the model's folder"):
        file_inside(folder, name.format(root=tmp_path), what="asset")


@pytest.mark.parametrize(("name", "cause"), [("gone", "missing"), ("loop", "missing"), ("sub", "not a regular file")])
def test_only_files_are_given(folder, name, cause):
    (folder / "loop").symlink_to("loop")
    with pytest.raises(InvalidModel, match=cause):
        file_inside(folder, name, what="asset")
