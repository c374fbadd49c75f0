"""MkDocs hooks, so that links can be written as they work in the repository."""

import logging
import os
import re
from pathlib import Path

from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
ROOT_PAGES = [DOCS.parent / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
# Code comes first, so that what looks like a link in it is passed over.
CODE_OR_LINK = re.compile(r"(?s:(`+).*?\1)|\[(?P<text>[^][]*)\]\((?P<path>[^():#\s]+)(?P<anchor>#[^)]*)?\)")

log = logging.getLogger("mkdocs.hooks")


def on_files(files, config):
    for page in ROOT_PAGES:
        files.append(File.generated(config, page.name, abs_src_path=str(page)))
    return files


def on_page_markdown(markdown, page, **_):
    """Point links at the site's pages. It has no source files, so a link to one leaves only its text."""
    source = Path(page.file.abs_src_path).resolve()
    folder = (DOCS / page.file.src_uri).parent

    def on_site(match):
        if not match["path"]:
            return match[0]
        target = (source.parent / match["path"]).resolve()
        if not target.exists():
            log.warning(f"{source.name} links to {match['path']}, which does not exist")
        if target in ROOT_PAGES:
            target = DOCS / target.name
        if not target.is_relative_to(DOCS) or target.suffix == ".py" or target.is_dir():
            return match["text"]
        return f"[{match['text']}]({Path(os.path.relpath(target, folder)).as_posix()}{match['anchor'] or ''})"

    return CODE_OR_LINK.sub(on_site, markdown)
