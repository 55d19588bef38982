"""The declarations of the plugin header. Each is promised whole, since a compiled plugin depends on its layout."""

import re
from pathlib import Path

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
DEFINE = re.compile(r"^#define \w+ .+", re.MULTILINE)
DIRECTIVE = re.compile(r"^#.*", re.MULTILINE)
DECLARATION = re.compile(r"[^;{]+(?:\{[^}]*\}[^;]*)?;")


def interface(header: Path) -> dict[str, list[str]]:
    code = COMMENT.sub("", header.read_text(encoding="utf-8"))
    found: dict[str, list[str]] = {define.strip(): [] for define in DEFINE.findall(code)}
    for declaration in DECLARATION.findall(DIRECTIVE.sub("", code)):
        words = declaration.split()
        if words[0] == "enum":
            # It may gain members at its end.
            members = re.findall(r"\w+", declaration.partition("{")[2])
            found[f"enum {words[1]}"] = [f"{member}={value}" for value, member in enumerate(members)]
        else:
            found[" ".join(words)] = []
    return found
