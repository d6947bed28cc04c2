# @package _global_
# algo=qrc_lambda or stream_q as their authors' code has them: traces are cleared after an
# exploratory step's update, and h's last layer starts as the others do.
algo:
  cut: late_retrace
  aux_starts_at_zero: false
