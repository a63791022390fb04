import re
import shlex
from pathlib import Path

import pytest

from jaxtpc.cli import main

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/detector.md",
        *(f"docs/{name}.md" for name in ("inference", "unfolding", "measurement", "signals")),
    ],
)
def test_the_examples_run_and_print_numbers(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed) and "nan" not in printed.lower()


def test_the_readmes_commands_make_the_file_that_the_manual_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in blocks("README.md", "sh")[1].splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    exec(blocks("docs/files.md", "python")[0], {})
    assert "'method': 'likelihood'" in capsys.readouterr().out
