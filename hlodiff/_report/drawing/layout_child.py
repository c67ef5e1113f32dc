"""Runs in a child process: a JSON list of DOT texts in, and one JSON line of SVG out for each."""

import json
import sys

NO_GRAPHVIZ = 3


def main() -> int:
    try:
        import pygraphviz
    except ImportError:
        return NO_GRAPHVIZ
    for source in json.load(sys.stdin):
        try:
            svg = pygraphviz.AGraph(string=source).draw(format="svg", prog="dot").decode("utf-8", "replace")
        except ValueError:
            svg = None
        sys.stdout.write(json.dumps(svg) + "\n")
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    sys.exit(main())
