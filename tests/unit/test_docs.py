"""The manual names only what exists."""

import re

import pytest

from support.manual import PAGES, ROOT, anchor

SAFETY = (ROOT / "docs/explanation/safety.md").read_text()
PRODUCT = "".join(path.read_text() for path in (ROOT / "provider").rglob("*.py"))
TESTS = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))


def test_every_promise_names_a_test_that_exists():
    named = re.findall(r"`(test_\w+)`", SAFETY)
    assert named
    assert [name for name in named if f"def {name}(" not in TESTS] == []


def test_every_field_report_has_a_test():
    listed = re.findall(r"^\| (R\d+) ", SAFETY, re.MULTILINE)
    guarded = re.findall(r"R\d+", " ".join(re.findall(r'"""(R\d+(?:, R\d+)*)', TESTS)))
    assert set(listed) == set(guarded)


@pytest.mark.parametrize(
    "page", [*PAGES.values(), ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if section:
            assert section in map(anchor, re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)), path


def test_every_page_that_a_message_names_exists():
    named = set(re.findall(r"docs/[\w/-]+\.md", PRODUCT + (ROOT / "Makefile").read_text()))
    assert named
    assert {path for path in named if not (ROOT / path).exists()} == set()


def test_the_index_has_every_page():
    index = PAGES["docs/README.md"].read_text()
    pages = [page.relative_to(ROOT / "docs") for page in (ROOT / "docs").rglob("*.md") if page.stem != "README"]
    assert [page for page in pages if f"]({page})" not in index] == []
    assert len({page.name for page in pages}) == len(pages), "tests address a page by its file name"


def test_every_variable_of_ours_is_read_somewhere():
    named = set(re.findall(r"TALOSTACK_\w+", "".join(page.read_text() for page in PAGES.values())))
    lab = "".join(path.read_text() for path in (ROOT / "lab").glob("*.py"))
    assert named
    assert named - set(re.findall(r"TALOSTACK_\w+", PRODUCT + lab)) == set()


def test_every_annotation_that_we_keep_is_listed_as_stored():
    kept = set(re.findall(r'^_?[A-Z_]+ = "talostack.io/([\w-]+)"', PRODUCT, re.MULTILINE))
    stored = PAGES["stored-data.md"].read_text()
    # The user sets the first, and Argo CD's templates read the second.
    assert {key for key in kept if f"`{key}`" not in stored} == {"brake", "rancher-cluster-id"}
