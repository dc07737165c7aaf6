"""Each tutorial page runs from top to bottom. The two scripts are run beside the tests of their measurements."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hepgamma.cli.main import main

PAGES = sorted((Path(__file__).parents[1] / "tutorials").glob("*.md"))
BLOCK = re.compile(r"(?:Save this as `(\S+)`[^\n]*\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_tutorial(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if name or language == "python":
            Path(name or "example.py").write_text(text, encoding="utf-8")
        if language == "python" and "__main__" in text:
            subprocess.run([sys.executable, "example.py"], check=True)
        elif language == "python":
            runpy.run_path("example.py")
        for line in text.splitlines() if language == "sh" else ():
            command, _, target = line.partition(" > ")
            capsys.readouterr()
            assert main(shlex.split(command)[1:]) == 0
            if target:
                Path(target).write_text(capsys.readouterr().out, encoding="utf-8")
