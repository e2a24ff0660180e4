import threading

from guardbus_guards.pii import Names


def marked(detector, text):
    for start, end, kind in reversed(detector(text)):
        text = f"{text[:start]}<{kind[0]} {text[start:end]}>{text[end:]}"
    return text


class Watched(Names):
    """Notes what it reads, and in which threads."""

    def __init__(self, **options):
        super().__init__(**options)
        self.read, self.threads = [], set()

    def __call__(self, text):
        self.read.append(text)
        self.threads.add(threading.get_ident())
        return super().__call__(text)
