from types import SimpleNamespace

from guardbus.adapter import same_or, with_fields


def test_an_object_is_copied_only_if_a_field_changes():
    part = SimpleNamespace(text="raw", id="p1")
    assert with_fields(part, text=part.text) is part
    assert (vars(with_fields(part, text="new")), part.text) == ({"text": "new", "id": "p1"}, "raw")


def test_a_list_of_equal_objects_is_not_the_same_list():
    old = [{"text": "raw"}]
    assert same_or(old, list(old)) is old
    for new in ([{"text": "raw"}], [], old * 2):
        assert same_or(old, new) is new
