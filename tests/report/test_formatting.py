import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.formatting import duration, elapsed, inert, last_line, plural, printable


def test_plurals():
    nouns = ("pass", "try", "key", "harness", "earlier try")
    assert [plural(2, noun) for noun in nouns] == ["2 passes", "2 tries", "2 keys", "2 harnesses", "2 earlier tries"]


@pytest.mark.parametrize(
    ("seconds", "brief", "exact"),
    [(4.24, "4.2s", "4.2s"), (9.99, "10s", "10s"), (59.6, "1m 00s", "1m 0s"), (3723, "1h 02m", "62m 3s")],
)
def test_times(seconds, brief, exact):
    assert (duration(seconds), elapsed(seconds)) == (brief, exact)


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_printable_text_is_one_line_with_nothing_for_a_terminal_to_obey(text):
    shown = printable(f"a{text}")
    assert len(shown.splitlines()) == 1 and not any(char < " " or "\x7f" <= char <= "\x9f" for char in shown)


def test_a_spreadsheet_gets_no_formula():
    assert list(map(inert, ["=1+1", "\t@x", "plain", True, -1.5])) == ["'=1+1", "' @x", "plain", "true", -1.5]


def test_dockers_closing_hint_is_not_taken_for_the_cause():
    said = "docker: bind source path does not exist: /opt/python\n\nRun 'docker run --help' for more information\n"
    assert last_line(said) == "docker: bind source path does not exist: /opt/python"
