"""From rows to a Model. Imports run down this list.

api, tuner, choice    `tune`, its stages, and what kind of mapping the rows show
(An arm's structures compete in body/tuning.)
running/    strategies, and one driver for budgets, failures, the log, resuming and Dask
fitness/    folds, objectives and the marginal likelihood
"""
