"""Directory listing and glob expansion on the local file system."""

import os
from pathlib import Path

import pytest

import mrql
from mrql.runtime.filesystem.listing import get_size, list_files
from mrql.runtime.filesystem.path_patterns import find_files

PATHS = ["d/a.csv", "d/_b.csv", "d/.c.csv", "d/_k=1/e.csv", "d/s/[1].csv", "d/.s/f.csv", "o/g.csv"]


@pytest.fixture(autouse=True)
def directory_tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, PATHS):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("n\n1\n")
    os.symlink("../o", "d/link")


def find_names(pattern):
    return [file.name for file in find_files(pattern)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d", ["d/_k=1/e.csv", "d/a.csv", "d/link/g.csv", "d/s/[1].csv"]),
        ("d/*.csv", ["d/_b.csv", "d/a.csv"]),
        ("d/*/g.csv", ["d/link/g.csv"]),
        ("d/**", ["d/_b.csv", "d/_k=1/e.csv", "d/a.csv", "d/s/[1].csv"]),
        ("**/g.csv", ["o/g.csv"]),
        ("d/**/[1].csv", ["d/s/[1].csv"]),
    ],
)
def test_hidden_files_and_symbolic_links(pattern, expected):
    assert find_names(pattern) == expected


def test_a_character_class_does_not_match_a_slash():
    with pytest.raises(mrql.Error, match="no file matches"):
        find_files("**/o[!x]g.csv")


def test_a_broken_link_is_an_error_only_if_it_matches():
    os.symlink("absent", "d/broken.json")
    assert find_names("d/**/a.csv") == ["d/a.csv"]
    with pytest.raises(mrql.Error, match=r"cannot read d/broken\.json"):
        find_files("d")


@pytest.mark.parametrize(
    ("pattern", "expected"), [("d/*.csv", {"d"}), ("d/**/*.csv", {"d", "d/_k=1", "d/s"})]
)
def test_a_glob_lists_only_directories_that_can_match(pattern, expected, monkeypatch):
    scandir, listed_paths = os.scandir, set()

    def record_scandir(path):
        listed_paths.add(os.path.normpath(path))
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", record_scandir)
        find_files(pattern)
    assert listed_paths == expected


def test_links_and_subdirectories_that_are_not_traversed_are_entries():
    entries = list_files("d")
    assert entries.keys() == {"link", *(path[2:] for path in PATHS if path.startswith("d/"))}
    assert (get_size(entries["a.csv"]), get_size(entries["link"])) == (4, len("../o"))
    assert list_files("d", recursive=False).keys() == set(os.listdir("d"))


def test_a_missing_directory_is_empty_unless_errors_are_requested():
    assert list_files("absent") == {}
    with pytest.raises(FileNotFoundError):
        list_files("absent", ignored_errors=())
