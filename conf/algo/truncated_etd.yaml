# Emphatic TD with a follow-on trace of a few steps, which suits replay
name: truncated_etd
emphasis: true
emphasis_steps: 4
