def put(value):
    return lambda current: value


def read(current):
    return current


def increment(current):
    return (current or 0) + 1
