"""Runs the examples of README.md and docs/, and follows their links.

A page's `python` blocks run in order in one namespace, and with them the lines of its `sh` blocks that start with
`pydl`. They find the files of manual_data.py in their folder. A comment on the line before a block changes that:
`<!-- gpu -->` runs it only on a GPU or the emulator, and `<!-- not run: REASON -->` only compiles it.
"""

import contextlib
import itertools
import re
import shlex
from pathlib import Path

import pytest

import pydl
from pydl.cli import main
from tests import manual_data
from tools import api_reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def shrunk(code):
    """The same code with small models and pictures, few epochs, and no GPU."""
    code = re.sub(r"""(device[= ]+"?)cuda""", r"\1cpu", code)
    code = re.sub(r"(hidden[= ]|plot\(|--limit |-k )\d{3,}", r"\g<1>16", code)
    return re.sub(r"\b(epochs[= ])\d{2,}", r"\g<1>2", code)


def run_command(line):
    words = shlex.split(line, comments=True)
    arguments = list(itertools.takewhile(lambda word: word not in ("|", ">"), words[1:]))
    with contextlib.ExitStack() as stack:
        if words[-2:-1] == [">"]:
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(words[-1], "w"))))
        assert main(arguments) == 0, line


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__", **manual_data.values()}
    for block in BLOCK.finditer(text):
        note, language, code = block["note"] or "", block["language"], block["code"]
        assert re.fullmatch(r"|gpu|not run: .+", note), f"unknown note {note!r}"
        if note != "gpu":
            code = shrunk(code)
        runs = not note or (note == "gpu" and pydl.cuda.is_available())
        if runs:
            manual_data.write_files(tmp_path, code)
        if language == "python":
            # Leading newlines give a traceback the page's own line numbers.
            program = compile("\n" * text.count("\n", 0, block.start("code")) + code, str(page), "exec")
            if runs:
                exec(program, names)
        elif language == "sh" and runs:
            for line in code.replace("\\\n", "").splitlines():
                if line.startswith("pydl "):
                    run_command(line)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} is missing"
        assert not anchor or anchor in anchors(target), f"{path} has no heading #{anchor}"


def test_the_reference_has_every_public_name():
    written = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", api_reference.PAGE.read_text("utf-8"), re.M | re.S))
    for title, owner, _ in api_reference.sections():
        missing = [name for name in api_reference.public_names(owner) if f"`{name}`" not in written.get(title, "")]
        assert not missing, f"{title} has {missing}: run `python -m tools.api_reference`"
