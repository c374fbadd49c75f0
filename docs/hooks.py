"""Hooks of the docs site, so that links and docstrings can be written as they read best in the repository."""

import logging
import os
import re
from itertools import groupby
from pathlib import Path

import griffe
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


class Docstrings(griffe.Extension):
    def on_attribute_instance(self, *, attr, **_):
        """The comment beside a field of a tuple or an enum is its entry in the reference."""
        if attr.parent.is_class and not attr.docstring and (comment := attr.lines[0].partition("  # ")[2]):
            attr.docstring = griffe.Docstring(comment, parent=attr)

    def on_function(self, *, func, **_):
        """A default that is one of our constants is shown by its value."""
        for parameter in func.parameters:
            if isinstance(parameter.default, griffe.ExprName) and parameter.default.name.startswith(
                "DEFAULT_"
            ):
                parameter.default = func.modules_collection[parameter.default.canonical_path].value
        self.join_parameters(func.docstring)

    def on_class(self, *, cls, **_):
        """A class that documents no parameters is not made by users, so its constructor is left out."""
        if "__init__" in cls.members and "Parameters" not in (cls.docstring.value if cls.docstring else ""):
            cls.del_member("__init__")
        self.join_parameters(cls.docstring)

    @staticmethod
    def join_parameters(docstring):
        """Parameters that share an entry stay together, or all would get the first one's type and default."""
        for section in docstring.parsed if docstring else ():
            if section.kind is griffe.DocstringSectionKind.parameters:
                entries = [list(same) for _, same in groupby(section.value, lambda entry: entry.description)]
                section.value = [
                    griffe.DocstringParameter(
                        ", ".join(entry.name for entry in same), description=same[0].description
                    )
                    if len(same) > 1
                    else same[0]
                    for same in entries
                ]
