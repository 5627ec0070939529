"""Continuous learning without I/O: rows, commands and results go in; jobs and events come out.

learner, report          the composition with its commands, and the status
naming, switch           the contexts that the robot announces
containment              what becomes of an exception in any of it
course, watch, review    a row's way through the filter, and a look back after each block
changes, contexts, versions, online    the robot's states, their models, and learning on
readings/     what needs no model: stamps, impossible readings, lasting faults and rest
diagnosis/    the noise, the hypotheses and the verdict
retuning/     when to search, and whether the challenger may serve
"""
