"""Continuous learning without I/O: rows, commands and results go in; jobs and events come out.

learner, report, memory       the composition with its commands, the status, and a snapshot
archive, changes, knowledge   all that a mapping knows: labelled rows, changes and contexts
refit                         the model as a function of those
pipeline, transitions         a row's way into the archive, and a change's way into the knowledge
naming, switch, adoption      the contexts that the robot announces, and a model from elsewhere
versions, counters, events    which model serves, and what is told
containment                   what becomes of an exception in any of it
readings/     what needs no model: stamps, impossible readings, lasting faults and rest
diagnosis/    the noise, the hypotheses, the provisional verdict, and hindsight
retuning/     when to search, and whether the challenger may serve
"""
