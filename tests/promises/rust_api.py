"""The facade's public items, as rustdoc shows them. Stable Rust has no other listing that includes what macros declare."""

import functools
import html
import json
import re
import subprocess
from pathlib import Path

# Each section of a page runs to the next heading.
SECTION = re.compile(r'<h2 id="([\w-]+)"(.*?)(?=<h2 id="|\Z)', re.DOTALL)
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
FIELD = re.compile(r'<span id="structfield\.\w+".*?<code>(.*?)</code>', re.DOTALL)
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
PARAMETER_NAME = re.compile(r"(?<=[( ])(?:mut )?[a-z_][a-z0-9_]*: ")
# Callers cannot name these, or they follow from other traits.
INCIDENTAL = re.compile(r"\b(StructuralPartialEq|Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe)\b|!")
TYPE_NAME = re.compile(r"\b[A-Z][a-z]\w*")
# From the standard library, but for two traits of bytemuck's and the one that seals `Element`.
FOREIGN = set(
    TYPE_NAME.findall(
        "Arc AsRef Clone Copy Cow Debug Default Display Duration ExactSizeIterator Fn FnOnce Into IntoIterator Item "
        "Iterator NoUninit Option PartialOrd Path Pod Range Sealed Self Send Sized String Sync Vec"
    )
)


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
        elif name.endswith(("-implementations", "impls", "implementors")) and "blanket" not in name:
            lines = [plain(text) for _, text in headers]
            found += [line for line in lines if line.startswith("impl") and not INCIDENTAL.search(line)]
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


@functools.cache
def items(root: Path) -> dict[str, list[str]]:
    """The lines that describe each item, by its path."""
    folder, found = document(root), {}
    for link in re.findall(r'<li><a href="([^"#]+)"', (folder / "all.html").read_text(encoding="utf-8")):
        *modules, file = link.split("/")
        kind, name, _ = file.split(".")
        page = (folder / link).read_text(encoding="utf-8")
        # These two are the `half` crate's own.
        lines = ["struct"] if name in ("f16", "bf16") else [declaration(kind, page)]
        is_plain = name in ("f16", "bf16") or kind == "type"
        found["::".join([*modules, name])] = lines + ([] if is_plain else members(page))
    return found


def unexported(line: str, root: Path) -> set[str]:
    exported = {path.split("::")[-1] for path in items(root)}
    # A variant's own name is no type.
    return set(TYPE_NAME.findall(re.sub(r"^variant \w+", "", line))) - exported - FOREIGN


def unexported_types(root: Path) -> dict[str, set[str]]:
    """The signatures that name a type which is neither exported nor foreign, with those types."""
    lines = [
        (path, line) for path, lines in items(root).items() for line in lines if not line.startswith("impl")
    ]
    return {f"{path}: {line}": types for path, line in lines if (types := unexported(line, root))}


def promises(root: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path, lines in items(root).items():
        for line in lines:
            # An impl for an internal type is of no use outside.
            if line.startswith("impl") and unexported(
                re.sub(r" \w+(?=(<.*>)? for )", "", line, count=1), root
            ):
                continue
            if plain_impl := re.fullmatch(
                rf"impl(?:<'a>)? (\w+) for {path.split('::')[-1]}(?:<'\w+>)?", line
            ):
                found.setdefault(f"{path}: implements", []).append(plain_impl[1])
            else:
                found[f"{path}: {line}"] = []
    return found
