"""The names that the manual shows, which are those that a release promises."""

import re
from pathlib import Path

CODE = re.compile(r"```.*?```|`[^`]+`|^ {4}.*?$", re.DOTALL | re.MULTILINE)


class Manual:
    """The words in the code of README.md and docs/. The list of ops is left out: its words name ops and args."""

    def __init__(self, root: Path) -> None:
        pages = [root / "README.md", *(page for page in root.glob("docs/**/*.md") if page.name != "ops.md")]
        code = " ".join(found for page in pages for found in CODE.findall(page.read_text(encoding="utf-8")))
        self.words = set(re.findall(r"\w+", code)) | set(re.findall(r"[\w-]+", code))

    def shows(self, name: str) -> bool:
        return name in self.words
