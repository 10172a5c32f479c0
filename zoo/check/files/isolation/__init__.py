"""Keeps a checked program from changing the user's files. It stops accidents, and is no sandbox.

`overlay` gives the program a copy-on-write view of the whole file system, where Linux allows it.
Anywhere else, `mirror` gives it a throwaway copy of its project.
"""

import sys
from pathlib import Path

from zoo.check.files.isolation import overlay
from zoo.check.files.isolation.mirror import Mirror
from zoo.check.files.isolation.workspace import Project, Workspace, project_of

__all__ = ["Project", "Workspace", "isolate", "project_of"]


def isolate(project: Project, scratch: Path) -> Workspace:
    """Isolates this process and its children for the rest of their lives.

    Call it before any thread starts, since threads that are already running would be left out.
    """
    if sys.platform == "linux" and project.may_overlay and overlay.is_available(project, scratch):
        return overlay.Overlay(project, scratch)
    return Mirror(project, scratch)
