# Usage: python -m torchtd.report DIR... [key=value ...]
#
# Compares the finished runs in these folders, and in all folders below them.

metric: null            # by default a return in control, and rmsve in prediction
score: average          # a run's score is the metric's average over the run, or its final value
by: null                # keys whose values count as methods of their own, as in [algo.lam]
rename: null            # new names for methods and problems, as in 'td -> TD(0); baird -> Baird'
scale: null             # the scores that count as 0 and 1 across problems, as in 'cartpole -> 22, 500'
rerun: false            # train each best setting again on fresh seeds, and report that score
format: text            # of what is printed: text, csv, markdown or latex
out: null               # for the tables and figures; by default a new folder under runs/
