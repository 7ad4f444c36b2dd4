import pytest

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.stages.manifest import lock_output_directory
from tests.support import read_lines, write_lines


def test_concurrent_run_in_the_output_directory_is_rejected(tmp_path):
    with lock_output_directory(tmp_path), pytest.raises(CheatcodeError, match="Another run"):
        lock_output_directory(tmp_path).__enter__()


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("data/notes.txt", "", "is not empty and has no study.json"),
        ("study.json", '{"other_tool": 1}', "not from `cheatcode study`"),
        ("study.json", '{"cheatcode_st', "is corrupt"),
        ("study.json", '{"cheatcode_study": 2}', "format 2. Upgrade"),
    ],
)
def test_foreign_or_newer_directory_is_rejected_unchanged(tmp_path, filename, content, message):
    write_lines(tmp_path / filename, [content])
    with pytest.raises(CheatcodeError, match=message):
        lock_output_directory(tmp_path).__enter__()
    assert [read_lines(path) for path in tmp_path.rglob("*") if path.is_file()] == [[content]]
