from pathlib import Path


def sets_with(folder):
    """The names of the sets of stored files that have `folder`, such as "v2"."""
    names = sorted(path.parent.name for path in Path(__file__).parent.glob(f"v*/{folder}"))
    assert names, f"No set of stored files has {folder}/."
    return names
