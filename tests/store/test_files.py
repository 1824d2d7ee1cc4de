"""Removing scratch."""

from fhbuild.store.files import remove_tree


def test_a_link_is_removed_and_what_it_leads_to_is_untouched(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "kept").touch(0o400)
    (link := tmp_path / "link").symlink_to(elsewhere)

    remove_tree(link)

    assert not link.is_symlink()
    assert (elsewhere / "kept").stat().st_mode & 0o777 == 0o400
