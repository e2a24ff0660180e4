import threading

from guardbus_guards.pii import Names


def marked(detector, text):
    for start, end, kind in reversed(detector(text)):
        text = f"{text[:start]}<{kind[0]} {text[start:end]}>{text[end:]}"
    return text


def unmarked(text):
    for mark in ("<P ", "<A ", "<L "):
        text = text.replace(mark, "\0")
    first, *rest = text.split("\0")
    return first + "".join(piece.replace(">", "", 1) for piece in rest)


class Watched(Names):
    """Notes what it reads, and in which threads."""

    def __init__(self, **options):
        super().__init__(**options)
        self.read, self.threads = [], set()

    def __call__(self, text):
        self.read.append(text)
        self.threads.add(threading.get_ident())
        return super().__call__(text)
