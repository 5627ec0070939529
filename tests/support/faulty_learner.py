"""Runs `python -m evokm_node …`, given as its arguments, with a learner that fails from row 600."""

import sys

from evokm_node.cli import main
from evokm_node.learning.online import OnlineModel
from evokm_node.learning.rows import NUMBER

real = OnlineModel.learn


def learn(self, layout, rows, most_centres):
    if rows[-1, NUMBER] >= 600:
        raise IndexError("injected")
    return real(self, layout, rows, most_centres)


OnlineModel.learn = learn
sys.exit(main(sys.argv[4:]))
