"""Runs `python -m evokm_node …`, given as its arguments, with a learner that fails from row 600."""

import sys

from evokm_node.cli import main
from evokm_node.learning.knowledge import Knowledge
from evokm_node.learning.rows import NUMBER

real = Knowledge.learn


def learn(self, rows):
    if (rows[:, NUMBER] >= 600).any():
        raise IndexError("injected")
    return real(self, rows)


Knowledge.learn = learn
sys.exit(main(sys.argv[4:]))
