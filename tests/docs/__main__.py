"""`python -m tests.docs` rewrites the reference, and the output that the manual shows."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.docs.manual import PAGES, ROOT, blocks, follow, sandbox
from tests.docs.reference import reference

(ROOT / "docs/reference.md").write_text(reference(), encoding="utf-8")
for page in PAGES:
    if any(block.language == "console" for block in blocks(page)):
        with TemporaryDirectory() as folder, sandbox(Path(folder)):
            transcripts = follow(page)
        text = page.read_text(encoding="utf-8")
        for shown, printed in transcripts.items():
            text = text.replace(f"```console\n{shown}```", f"```console\n{printed}```")
        page.write_text(text, encoding="utf-8")
