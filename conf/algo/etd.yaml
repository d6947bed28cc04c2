# Emphatic TD; algo.emphasis_beta trades bias for variance
name: etd
emphasis: true
