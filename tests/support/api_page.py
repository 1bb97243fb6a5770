"""What docs/plugin-api.md lists."""

import re
from collections import defaultdict

from tests.support.binaries import ROOT

PAGE = (ROOT / "docs" / "plugin-api.md").read_text()


def listed():
    """The names in code type, by the class or module that heads their row or their table."""
    names = defaultdict(set)
    for table in re.findall(r"(?:^\|.*\n)+", PAGE, re.M):
        header, _, *rows = table.splitlines()
        for row in rows:
            if owner := re.match(r"\| `([\w.]+)`", header) or re.match(r"\| `([\w.]+)`", row):
                names[owner[1]].update(re.findall(r"`(?:self\.)?(\w+)[^`]*`", row))
    return names
