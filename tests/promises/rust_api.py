"""The facade's public items, as rustdoc shows them. Stable Rust has no other listing that includes what macros declare."""

import html
import json
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from manual import Manual

# Each section of a page runs to the next heading.
SECTION = re.compile(r'<h2 id="([\w-]+)"(.*?)(?=<h2 id="|\Z)', re.DOTALL)
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
FIELD = re.compile(r'<span id="structfield\.\w+".*?<code>(.*?)</code>', re.DOTALL)
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
PARAMETER_NAME = re.compile(r"(?<=[( ])(?:mut )?[a-z_][a-z0-9_]*: ")
TYPE_NAME = re.compile(r"\b[A-Z]\w*")
MEMBER_NAME = re.compile(r"\b(?:field|fn|const(?! fn)|type) (\w+)")


def document(root: Path) -> Path:
    """Runs rustdoc, and returns the crate's folder of pages."""

    def cargo(*words: str) -> str:
        return subprocess.run(
            ["cargo", *words], cwd=root, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    cargo("doc", "--quiet", "--no-deps", "--lib", "--all-features", "--package", "ndgraph")
    target = json.loads(cargo("metadata", "--no-deps", "--format-version", "1"))["target_directory"]
    return Path(target) / "doc" / "ndgraph"


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|ⓘ", "", markup).replace("<div", " <div")
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())
    return re.sub(r",? \)", ")", text).replace("( ", "(").replace("]pub", "] pub").rstrip(",")


def signature(markup: str) -> str:
    return PARAMETER_NAME.sub("", plain(markup)).removeprefix("pub ")


def members(page: str) -> list[str]:
    found = []
    for name, section in SECTION.findall(page):
        headers = HEADER.findall(section)
        if name == "fields":
            found += [f"field {plain(field)}" for field in FIELD.findall(section)]
        elif name == "variants":
            found += [f"variant {plain(text)}" for _, text in headers]
        elif name == "implementations" or name.startswith(("required-", "provided-")):
            found += [signature(text) for level, text in headers if level == "4"]
    return found


def declaration(kind: str, page: str) -> str:
    text = plain(DECLARATION.findall(page)[0])
    # A caller may match or build all of an exhaustive type, so that is promised whole.
    is_open = kind == "trait" or "non_exhaustive" in text or "private fields" in text
    if kind == "constant":
        return text.split(";")[0]
    if kind == "macro":
        return text.split(" {")[0]
    if kind == "fn":
        return signature(DECLARATION.findall(page)[0])
    return re.split(r" ?[{(]", text)[0] if is_open else text


def interface(root: Path) -> dict[str, list[str]]:
    """A line for each item and member, after the item's path."""
    folder = document(root)
    found: dict[str, list[str]] = {}
    for link in re.findall(r'<li><a href="([^"#]+)"', (folder / "all.html").read_text(encoding="utf-8")):
        *modules, file = link.split("/")
        kind, name, _ = file.split(".")
        page = (folder / link).read_text(encoding="utf-8")
        # These two are the `half` crate's own.
        lines = ["struct"] if name in ("f16", "bf16") else [declaration(kind, page)]
        is_plain = name in ("f16", "bf16") or kind == "type"
        path = "::".join([*modules, name])
        found |= {f"{path}: {line}": [] for line in lines + ([] if is_plain else members(page))}
    return found


def shown(lines: Collection[str], manual: Manual) -> set[str]:
    """The items that the manual names or that those lead to, each with its variants and the members that it names."""

    def is_named(line: str) -> bool:
        text = line.partition(": ")[2]
        member = None if text.startswith(("pub ", "#[")) else MEMBER_NAME.search(text)
        return not member or manual.shows(member[1])

    def item(line: str) -> str:
        return line.partition(": ")[0].split("::")[-1]

    named = [line for line in lines if is_named(line)]
    found: set[str] = set()
    reached = {item(line) for line in lines if manual.shows(item(line))}
    while more := {line for line in named if item(line) in reached} - found:
        found |= more
        reached |= {name for line in more for name in TYPE_NAME.findall(line)}
    return found
